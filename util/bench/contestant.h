// What the command line names for measuring: a provider with settings, a job, or a floor.
#pragma once

#include "floors.h"

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::bench {

inline constexpr std::string_view key_setting = "FI_WEFT_KEY";

struct Contestant {
    struct Setting {
        std::string name;
        std::string value;
    };

    // Reads "PROVIDER[,NAME=VALUE]...", "job:NAME=COMMAND" or the name of a floor.
    explicit Contestant(std::string_view text);

    [[nodiscard]] bool is_provider() const { return !provider.empty(); }
    // Takes it out of the label, which reports show.
    void hide_key();

    [[nodiscard]] bool can_run(const Turn& turn) const
    {
        if (is_provider() || turn.queue != Queue::empty)
            return is_provider();
        return floor ? floor->bounds(turn)
                     : capability_for(turn.pattern) == Capability::messages && turn.header == 0;
    }

    std::string label; // As it was typed, but for a job's command.
    std::string provider;
    std::vector<Setting> environment;
    std::optional<Threading> threading;
    std::string command; // That launches a job.
    const Floor* floor = nullptr;
    bool is_baseline = false; // For the contestants after it, up to the next baseline.
};

} // namespace weft::bench
