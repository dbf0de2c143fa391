// The labels that processes, endpoints, peers and tags have in the output.
#pragma once

#include "sample.h"

namespace weft::stat {

std::string describe(const Process& process);
std::string describe(const Endpoint& endpoint);
std::string describe(const PeerName& peer);
std::string describe(const Collective& collective, const Process& owner);
std::string source_of(const Waiting& waiting);
// The program's own tag, and the second adds all of it. `owner` is where it waits.
std::string short_tag_of(const Waiting& waiting, const Process& owner);
std::string tag_of(const Waiting& waiting, const Process& owner);

// Whether the receive would take the message, if only the program's own tags counted.
bool have_same_own_tag(const Waiting& receive, const Waiting& message, const Process& owner);

} // namespace weft::stat
