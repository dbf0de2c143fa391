// Runs turns over a libfabric provider.
#pragma once

#include "backend.h"
#include "contestant.h"
#include "cpus.h"

namespace weft::bench {

// The factory changes its process's environment to the contestant's. See discover() for `source`.
BackendFactory fabric_backend(const Contestant& contestant, const std::string& source, Cpus cpus);

// The buffers that one side needs for the turn. Those of a one-sided turn are exposed.
std::uint64_t memory_for(const Turn& turn);

} // namespace weft::bench
