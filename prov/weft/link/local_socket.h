// Where local peers find each other: abstract Unix sockets, named by peer key. They leave no file
// behind, carry the descriptors of the shared memory, and report a peer's death by hanging up.
#pragma once

#include "base/os/fd.h"
#include "wire/name.h"

#include <optional>

namespace weft {

Fd listen_locally(PeerKey key);

// Empty if the listener's backlog is full. Throws if no endpoint of this user listens.
Fd connect_locally(PeerKey key);

// Throws unless the other end belongs to this user.
void check_same_user(int socket);

// 0 if this process's pid namespace does not show it.
pid_t process_at(int socket);
// The same for all processes that can meet: of one user, in one network namespace of one kernel.
// Empty without /proc.
std::optional<std::uint64_t> local_host_id();

} // namespace weft
