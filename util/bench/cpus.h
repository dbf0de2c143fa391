// Where the two sides run.
#pragma once

#include <string_view>

namespace weft::bench {

struct Cpus {
    // The first CPU that this process may use, and the next that is on another core if any is.
    static Cpus choose();

    // Reads "LEADER,FOLLOWER", or one CPU for both.
    static Cpus parse(std::string_view text);

    unsigned leader = 0;
    unsigned follower = 0;
};

// Threads that start later, such as a provider's, inherit the choice.
void pin_to(unsigned cpu);

} // namespace weft::bench
