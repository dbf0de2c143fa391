// Numbered messages of mixed sizes and a run of fetch-and-adds, both ways between two processes.
// Whatever is lost, repeated or reordered shows.
#pragma once

#include "fixture.h"
#include "support/network.h"

namespace weft::test {

// One side's half. Both sides must advance equally far.
class Stream {
public:
    Stream(Role role, const Channel& other);

    // Starts more items, and checks older ones. The last few stay under way.
    void advance(std::size_t items);
    void drain();
    void finish(); // Drains, and checks the totals once the other side has too.

    static constexpr std::size_t cycle = 8; // Items, after which the sizes repeat.

    Endpoint endpoint{with_rma};
    const fi_addr_t peer;

private:
    struct Item {
        const Op& receive;
        const Op& send;
        const Op& addition;
    };

    void check_oldest();

    Role role_;
    const Channel& other_;
    Window sum_;
    Place remote_sum_{};
    std::deque<Item> under_way_;
    std::uint64_t checked_ = 0;
};

// Runs a stream between this process, in the given role, and a child. Each side advances by
// `items`; this one does so through `lead`. Returns what each wrote to stderr, this one first.
std::array<std::string, 2> run_stream(Role role, std::size_t items,
                                      const std::function<void(Stream& stream)>& lead);

} // namespace weft::test
