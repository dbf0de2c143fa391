// Where local peers find each other: abstract Unix sockets, named by peer key. They leave no file
// behind, carry the descriptors of the shared memory, and report a peer's death by hanging up.
#pragma once

#include "base/fd.h"
#include "wire/name.h"

namespace weft::shm {

Fd listen_as(PeerKey key);

// Empty if the listener's backlog is full. Throws if no endpoint of this user listens.
Fd connect_to(PeerKey key);

// Throws unless the other end belongs to this user.
void check_same_user(int socket);

} // namespace weft::shm
