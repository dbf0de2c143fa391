// The sum of sparse tensors, such as the gradients of embeddings.
#pragma once

#include "operation.h"

namespace weft::pytorch {

// In place, for the COO layout. Every rank gathers all entries, and adds them up in the same order.
void start_sparse_sum(Group& group, Transfer& transfer, const at::Tensor& tensor);

} // namespace weft::pytorch
