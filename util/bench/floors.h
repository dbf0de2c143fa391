// What the machine does with no provider in the way.
#pragma once

#include "backend.h"

#include <span>
#include <string_view>

namespace weft::bench {

struct Floor {
    std::string_view name;
    bool (*bounds)(const Turn&); // Whether it says anything about such a turn.
    BackendFactory (*prepare)(); // Makes what the two backends share, before they are forked.
};

std::span<const Floor> floors();

} // namespace weft::bench
