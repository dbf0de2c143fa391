// What the command line names for measuring: a provider with settings, or a floor.
#pragma once

#include "floors.h"

#include <string>
#include <string_view>
#include <vector>

namespace weft::bench {

struct Contestant {
    struct Setting {
        std::string name;
        std::string value;
    };

    // Reads "PROVIDER[,NAME=VALUE]..." or the name of a floor.
    explicit Contestant(std::string_view text);

    [[nodiscard]] bool can_play(const Turn& turn) const
    {
        return !floor || (turn.queue == Queue::empty && floor->bounds(turn));
    }

    std::string label; // As it was typed.
    std::string provider;
    std::vector<Setting> environment;
    const Floor* floor = nullptr;
    bool is_baseline = false; // For the contestants after it, up to the next baseline.
};

} // namespace weft::bench
