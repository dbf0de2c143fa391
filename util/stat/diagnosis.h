// Why an endpoint's queues may be stuck.
#pragma once

#include "sample.h"

namespace weft::stat {

// A few sentences, each about a message that nothing matches.
std::vector<std::string> suspicions_about(const Endpoint& endpoint);

} // namespace weft::stat
