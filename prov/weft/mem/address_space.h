// What the kernel tells about this process's memory.
#pragma once

#include <optional>

#include "mem/extent.h"

namespace weft {

struct Mappings {
    Extent extent;
    // The pages of any other kind can be taken away through a file, or by another process.
    bool are_private_and_anonymous = true;
};

// The whole of the mappings that `memory` lies in. Empty if part of it is not mapped.
std::optional<Mappings> mappings_around(Extent memory);

// How many bytes pinning it would have to bring in.
std::size_t absent_bytes(Extent memory);

// Empty if nothing limits how much this process may pin.
std::optional<std::size_t> pinning_limit();

} // namespace weft
