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

// Pinning must not fill memory that the application means to use sparsely.
bool is_nearly_resident(Extent memory);
// `memory`, and the resident pages that run on from it in both directions within `limits`.
Extent resident_around(Extent memory, Extent limits);

// Empty if nothing limits how much this process may pin.
std::optional<std::size_t> pinning_limit();

} // namespace weft
