// A rank's slice is in words of 64 bits: its form, the number of its entries, their indices, and
// their values.
#include "sparse.h"

#include <ATen/ATen.h>

namespace weft::pytorch {

namespace {

using Word = std::int64_t;

// What all ranks must have alike.
std::vector<Word> form_of(const at::Tensor& sparse)
{
    std::vector<Word> form{static_cast<Word>(sparse.scalar_type()), sparse.sparse_dim(),
                           sparse.dense_dim()};
    form.insert(form.end(), sparse.sizes().begin(), sparse.sizes().end());
    return form;
}

std::size_t words_for(std::size_t bytes)
{
    return (bytes + sizeof(Word) - 1) / sizeof(Word);
}

std::vector<Word> pack(const at::Tensor& sparse)
{
    const at::Tensor entries = sparse.coalesce().cpu();
    std::vector<Word> words = form_of(entries);
    words.push_back(entries._nnz());
    for (const at::Tensor& part :
         {entries._indices().contiguous(), entries._values().contiguous()}) {
        const std::size_t start = words.size();
        words.resize(start + words_for(part.nbytes()));
        std::copy_n(static_cast<const char*>(part.const_data_ptr()), part.nbytes(),
                    reinterpret_cast<char*>(words.data() + start));
    }
    return words;
}

// Returns the indices and the values, which still lie in the slice.
std::pair<at::Tensor, at::Tensor> unpack(std::span<const Word> slice, const at::Tensor& like,
                                         int rank, int self)
{
    const std::vector<Word> form = form_of(like);
    if (slice.size() <= form.size() || !std::ranges::equal(form, slice.first(form.size())))
        throw Error(Cause::mismatch,
                    c10::str("the ranks disagree: rank ", self, " has a sparse tensor of ",
                             like.scalar_type(), " and the size ", like.sizes(), ", and rank ",
                             rank, " has another"),
                    {rank, self});
    const Word entries = slice[form.size()];
    slice = slice.subspan(form.size() + 1);

    std::vector<Word> shape = like.sizes().slice(like.sparse_dim()).vec();
    shape.insert(shape.begin(), entries);
    // These check the sizes, and touch no memory.
    const at::Tensor indices =
        at::empty({like.sparse_dim(), entries}, at::dtype(at::kLong).device(at::kMeta));
    const at::Tensor values = at::empty(shape, at::dtype(like.scalar_type()).device(at::kMeta));
    if (slice.size() != words_for(indices.nbytes()) + words_for(values.nbytes()))
        throw Error(Cause::bad_data, c10::str("rank ", rank, " has sent no sparse tensor"), {rank});
    auto* start = const_cast<Word*>(slice.data());
    return {at::from_blob(start, indices.sizes(), at::kLong),
            at::from_blob(start + indices.numel(), shape, like.scalar_type())};
}

} // namespace

void start_sparse_sum(Group& group, Transfer& transfer, const at::Tensor& tensor)
{
    transfer.follow_stream_of(tensor);
    const auto slices = std::make_shared<Slices<Word>>();
    transfer.afterwards([slices, tensor, self = group.rank(), size = group.size()] {
        std::vector<at::Tensor> all_indices;
        std::vector<at::Tensor> all_values;
        for (int rank = 0; rank < size; ++rank)
            std::tie(all_indices.emplace_back(), all_values.emplace_back()) =
                unpack((*slices)[rank], tensor, rank, self);
        const at::Tensor indices = at::cat(all_indices, 1);
        const at::Tensor values = at::cat(all_values);
        *slices = {};
        at::_validate_sparse_coo_tensor_args(indices, values, tensor.sizes());
        tensor.copy_(at::_sparse_coo_tensor_unsafe(indices, values, tensor.sizes(),
                                                   values.options().layout(at::kSparse))
                         .coalesce());
    });
    transfer.futures.push_back(
        group.start_allgather_slices(pack(tensor)).then([slices](Slices<Word> all) {
            *slices = std::move(all);
        }));
}

} // namespace weft::pytorch
