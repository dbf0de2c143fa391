#include "traffic.h"

#include <algorithm>

namespace weft::test {
namespace {

// All have one tag, so they match in order. The sizes cover each way of travelling on each link.
constexpr auto message_sizes =
    std::to_array<std::size_t>({0, 100, 20'001, MiB + 1, 8, inject_size, 5'000, 100'003});
constexpr auto access_sizes = std::to_array<std::size_t>({8, snapshot_max, 100'003});

// A window holds the sum, then a slot for each access.
constexpr std::size_t slot_size = 128 * KiB;
constexpr std::size_t window_size = (1 + access_sizes.size()) * slot_size;

enum class Order : std::uint8_t { round, be_busy, end };

void be_busy(double seconds)
{
    // weft cannot tell sleeping from computing, and cases that run at once have no core to spare.
    for (const Stopwatch timer; timer.elapsed().count() < seconds;) {
        if (!soaking())
            sleep_ms(20);
    }
}

void follow(const Channel& parent, Role role)
{
    Traffic traffic{role, parent};
    for (;;) {
        const Bytes message = parent.read();
        switch (static_cast<Order>(message.at(0))) {
        case Order::round:
            traffic.start_round();
            traffic.finish_round();
            parent.signal();
            break;
        case Order::be_busy:
            parent.signal();
            be_busy(message.at(1));
            break;
        case Order::end:
            traffic.check_totals();
            return;
        }
    }
}

void give(const Process& child, Order order, double seconds = 0)
{
    child.write(Bytes{static_cast<std::uint8_t>(order), static_cast<std::uint8_t>(seconds)});
}

} // namespace

Traffic::Traffic(Role role, const Channel& other)
    : endpoint{{.caps = one_sided_caps}}, peer{connect_as(role, endpoint, other)}, role_{role},
      window_{endpoint, peer, window_size}
{
    std::ranges::fill(window_.bytes().first(8), 0);
    announce(window_.at(), other);
    remote_ = learn_window(peer, other);
}

std::uint64_t Traffic::seed_of(Role sender, std::size_t item) const
{
    return (rounds_ * 100 + item) * 2 + (sender == Role::client ? 0 : 1);
}

void Traffic::start_round()
{
    std::size_t item = 0;
    for (const std::size_t size : message_sizes) {
        const Op& receive = endpoint.receive(size + 8, {.source = peer});
        const std::uint64_t seed = seed_of(opposite(role_), item);
        checks_.emplace_back([&receive, size, seed] { check_received(receive, size, seed); });
        largest_ = size > MiB ? &receive : largest_;
        started_.push_back(&endpoint.send(peer, size, {.seed = seed_of(role_, item++)}));

        const Op& addition = fetch_add(endpoint, remote_);
        checks_.emplace_back([&addition, before = additions_++] {
            succeeds(addition);
            CHECK_EQ(load<std::uint64_t>(addition.buffer.data()), before);
        });
    }

    Place slot = remote_;
    for (const std::size_t size : access_sizes) {
        slot.address += slot_size;
        const Op& written = write(endpoint, slot, size, {.seed = seed_of(role_, item++)});
        const Op& read_back = read(endpoint, slot, size);
        started_.push_back(&written);
        checks_.emplace_back([&] {
            succeeds(read_back);
            check_pattern(read_back.buffer, written.seed);
        });
    }
}

void Traffic::finish_round()
{
    const Note note{"round", rounds_};
    for (const Op* op : std::exchange(started_, {}))
        succeeds(*op);
    for (const auto& check : std::exchange(checks_, {}))
        check();
    endpoint.forget_done();
    ++rounds_;
}

void Traffic::check_totals()
{
    CHECK_EQ(load<std::uint64_t>(window_.bytes().data()), additions_);
    window_.check_guards();
    CHECK_EQ(count(Counter::messages_received), 1 + rounds_ * message_sizes.size());
    // A long read counts only once its reply has been acknowledged.
    const std::uint64_t accesses = additions_ + rounds_ * 2 * access_sizes.size();
    wait_until([&] { return count(Counter::served) >= accesses; });
    CHECK_EQ(count(Counter::served), accesses);
    CHECK_EQ(count(Counter::peers), 1);
    CHECK_EQ(count(Counter::failures), 0);
}

bool Traffic::is_mid_message() const
{
    const ByteView payload = ByteView{largest_->buffer}.first(largest_->size() - 8);
    return !is_untouched(payload.first(8)) && is_untouched(payload.last(8));
}

TrafficPair::TrafficPair(Role role, const OtherHost* host)
    : child{[&](const Channel& parent) {
          if (host != nullptr)
              host->enter();
          follow(parent, opposite(role));
      }},
      traffic{role, child}
{}

void TrafficPair::start_round()
{
    give(child, Order::round);
    traffic.start_round();
}

void TrafficPair::finish_round()
{
    traffic.finish_round();
    child.await();
}

void TrafficPair::run_round()
{
    start_round();
    finish_round();
}

void TrafficPair::keep_child_busy(double seconds) const
{
    give(child, Order::be_busy, seconds);
    child.await();
}

void TrafficPair::end()
{
    run_round();
    traffic.check_totals();
    give(child, Order::end);
    child.join();
}

bool is_untouched(ByteView bytes)
{
    return std::ranges::equal(bytes, blank(bytes.size()));
}

void shrink_socket_buffers()
{
    for (const char* buffer : {"ipv4/tcp_rmem", "ipv4/tcp_wmem"})
        set_network_parameter(buffer, "4096 65536 65536");
    configure("ip link set lo mtu 1500"); // Or one segment would not fit.
}

void await_zero_window()
{
    wait_until([] {
        poll_for(0.05);
        return list_connections().find("persist") != std::string::npos;
    });
}

} // namespace weft::test
