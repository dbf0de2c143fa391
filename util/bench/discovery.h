// Asks libfabric for a provider, in the same words whichever it is.
#pragma once

#include "backend.h"
#include "cli/fabric.h"

namespace weft::bench {

// The source that leaves the choice of interface to the provider.
inline constexpr std::string_view any_source = "any";

// Describes an RDM endpoint, bound to the address `source` if the provider uses a network.
Info discover(const std::string& provider, const std::string& source, const Setup& setup);

// The same with a further capability, and only from the provider, layers and domain of `original`.
// Returns null if they lack it.
Info rediscover(const Identity& original, const std::string& source, const Setup& setup,
                Capability capability);

std::string domain_name(const fi_info& entry);

} // namespace weft::bench
