// A round trip of four columns of a matrix of doubles, through weft's extension.
#pragma once

#include "endpoint.h"

namespace weft::bench {

bool offers_layouts(const Domain& domain);
std::size_t strided_memory_for(const Turn& turn);
Timing run_strided(Endpoint& endpoint, Role role, const Turn& turn);

} // namespace weft::bench
