// The path manager on simulated networks, with a clock that jumps.
#include <numeric>

#include "link/path_manager.h"
#include "sim/seeds.h"
#include "wire/stripe.h"

namespace weft::sim {
namespace {

using namespace std::chrono_literals;

// In megabytes a second.
struct Wire {
    double capacity;
    double flow_cap = 1e9;
    bool is_up = true;
    unsigned open = 0;
};

// A sender that always has more, on some wires.
class Flood {
public:
    Flood(Random& random, std::vector<Wire> given) : wires(std::move(given)), random_(random)
    {
        for (std::uint32_t number = 1; number <= wires.size(); ++number)
            addresses_.push_back({IpAddress{bytes_of(number)}});
        reconnect();
    }

    void reconnect() { manager.on_connected(addresses_, 50us); }

    // Returns the average rate.
    double run_for(Duration time)
    {
        double sum = 0;
        for (Duration left = time; left > 0s; left -= 1ms) {
            now += 1ms;
            follow_plan();
            const double rate =
                current_rate() * (0.9 + 0.002 * static_cast<double>(random_.below(101)));
            position_ += static_cast<std::size_t>(rate * 1e3);
            manager.on_backlog();
            manager.on_written(position_ + 256_KiB, position_ / lump_ * lump_, now);
            manager.rest_if_idle(now);
            sum += rate;
        }
        return sum / static_cast<double>(time / 1ms);
    }

    unsigned sockets() const
    {
        unsigned count = 0;
        for (PathManager::PathId path = 0; path < wires.size(); ++path)
            count += manager.wanted(path);
        return count;
    }

    std::vector<Wire> wires;
    PathManager manager;
    Instant now{1h};
    unsigned joins = 0;

private:
    void follow_plan()
    {
        for (PathManager::PathId path = 0; path < wires.size(); ++path) {
            Wire& wire = wires[path];
            const unsigned least = path == PathManager::home ? 1 : 0;
            wire.open = std::max(least, std::min(wire.open, manager.wanted(path)));
            if (wire.open < manager.wanted(path) && random_.one_in(2)) {
                ++joins;
                if (wire.is_up)
                    ++wire.open;
                else
                    manager.on_unreachable(path, now);
            }
            manager.set_open(path, wire.open);
        }
    }

    double current_rate() const
    {
        const auto on = [&](PathManager::PathId path, unsigned subflows) {
            return std::min(wires[path].capacity, subflows * wires[path].flow_cap);
        };
        double rate = 0;
        for (PathManager::PathId path = 0; path < wires.size(); ++path)
            rate += on(path, std::min(manager.used(path), wires[path].open));
        return rate > 0 ? rate : on(PathManager::home, 1);
    }

    Random& random_;
    StreamPosition position_ = 0;
    std::size_t lump_ = random_.pick({8_KiB, 256_KiB}); // in which the peer acknowledges
    std::vector<SocketAddress> addresses_;
};

TEST(subflows_fill_every_wire_and_are_no_more_than_that_takes)
{
    struct Case {
        std::vector<Wire> wires;
        double rate;
        unsigned subflows;
    };
    const Case cases[] = {{{{1000}}, 1000, 1},
                          {{{3000, 625}}, 3000, 8},
                          {{{1e6, 60}}, 60 * most_subflows, most_subflows},
                          {{{125}, {125}}, 250, 2},
                          {{{125}, {31}}, 156, 2},
                          {{{31}, {125}}, 156, 2},
                          {{{125}, {12'500}}, 12'500, 1},
                          {{{250, 125}, {250, 125}}, 500, 4}};
    for_each_seed(20, [&](Random& random) {
        for (const auto& [wires, rate, subflows] : cases) {
            const test::Note note{"rate", static_cast<std::uint64_t>(rate)};
            Flood flood{random, wires};
            flood.run_for(1s);
            CHECK_GE(flood.run_for(20s), 0.95 * rate);
            // A trial may be under way.
            unsigned fewest = most_subflows;
            for (unsigned looks = 0; looks < 10; ++looks) {
                flood.run_for(100ms);
                fewest = std::min(fewest, flood.sockets());
            }
            CHECK_LE(fewest, subflows);
        }
    });
}

TEST(subflows_that_add_nothing_are_tried_ever_less_often)
{
    for_each_seed(10, [](Random& random) {
        Flood flood{random, {{1000}, {.capacity = 1000, .is_up = false}}};
        flood.run_for(10s);
        const unsigned before = flood.joins;
        CHECK_GE(before, 2);
        flood.run_for(60s);
        CHECK_GT(flood.joins, before);
        CHECK_LE(flood.joins - before, 10);
    });
}

TEST(subflows_on_a_lost_wire_cost_their_share_and_come_back_with_it)
{
    for_each_seed(10, [](Random& random) {
        Flood flood{random, {{125}, {125}}};
        flood.run_for(3s);
        flood.wires[1] = {.capacity = 125, .is_up = false};
        flood.manager.on_stalled(1, flood.now);
        flood.reconnect();
        CHECK_GE(flood.run_for(30s), 120);
        flood.wires[1].is_up = true;
        flood.run_for(1500ms);
        CHECK_GE(flood.run_for(1s), 230);
    });
}

TEST(subflows_close_when_idle_and_all_reopen_at_once)
{
    for_each_seed(10, [](Random& random) {
        Flood flood{random, {{480, 60}}};
        flood.run_for(3s);
        flood.now += 3s;
        flood.manager.rest_if_idle(flood.now);
        CHECK_EQ(flood.sockets(), 0);
        flood.wires[0].open = 1;
        flood.run_for(60ms);
        CHECK_GE(flood.run_for(30ms), 400);
    });
}

TEST(subflows_are_not_tried_for_a_stream_that_the_network_keeps_up_with)
{
    Random random{1};
    Flood flood{random, {{1000}, {1000}}};
    for (StreamPosition position = 0; position < 1000_MiB; position += 64_KiB)
        CHECK(!flood.manager.on_written(position + 64_KiB, position, flood.now += 1ms));
    CHECK_EQ(flood.sockets(), 0);
}

} // namespace
} // namespace weft::sim
