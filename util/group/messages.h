// Sends and receives between two ranks. The receiver need not know the size.
#pragma once

#include "communicator.h"

namespace weft::runtime {

detail::Request start_send(Communicator& comm, detail::Buffer source, int to, Tag tag);
detail::Request start_receive(Communicator& comm, detail::Target target, int from, Tag tag);
detail::Request start_receive_any(Communicator& comm, detail::Target target,
                                  std::shared_ptr<int> sender, Tag tag);

// For a target whose type and size allow what a rank has sent.
void make_room(detail::Target& target, std::size_t bytes);

} // namespace weft::runtime
