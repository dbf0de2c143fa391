// Collectives on buffers of any type and layout. What they are given must last until they end.
#pragma once

#include "communicator.h"

namespace weft::runtime {

using Root = std::optional<int>; // Empty: every rank gets the result.

// A call on plain bytes, which lacks its buffers.
fi_weft_collective call_on_bytes(fi_collective_op kind, std::size_t count, Root root = {});

Task reduce(Communicator& comm, const detail::Buffer& values, Op op, Root root = {});
Task reduce(Communicator& comm, const detail::Buffer& values, detail::Reducer& reducer, Root root);

// In these three, all ranks get an error if a value is too large or does not fit, and the group
// goes on. The root of a broadcast has a `resize` if its type has one.
Task broadcast(Communicator& comm, detail::Target& value, int root);
Task gather(Communicator& comm, const detail::Buffer& source, detail::Target& target, Root root);
Task alltoall(Communicator& comm, const detail::Buffer& source,
              const std::vector<std::size_t>& sizes, detail::Target& target);

} // namespace weft::runtime
