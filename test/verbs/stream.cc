#include "stream.h"

#include "base/bytes.h"

#include <algorithm>

namespace weft::test {
namespace {

// Inline, copied, zero-copy, and by rendezvous. All have one tag, so they match in order.
constexpr std::array<std::size_t, Stream::cycle> stream_sizes{
    8, 20'001, 0, zero_copy_sized + 1, 100, 40, 70'003, 5'000};

std::uint64_t item_seed(Role sender, std::uint64_t item)
{
    return 2 * item + (sender == Role::client ? 0 : 1);
}

} // namespace

Stream::Stream(Role role, const Channel& other)
    : peer{connect_as(role, endpoint, other)}, role_{role}, other_{other}, sum_{endpoint, peer, 8}
{
    std::ranges::fill(sum_.bytes(), 0);
    announce(sum_.at(), other);
    remote_sum_ = learn_window(peer, other);
}

void Stream::advance(std::size_t items)
{
    for (; items > 0; --items) {
        if (under_way_.size() == cycle)
            check_oldest();
        const std::uint64_t item = checked_ + under_way_.size();
        const std::size_t size = stream_sizes[item % cycle];
        under_way_.push_back({endpoint.receive(size + 8, {.source = peer}),
                              endpoint.send(peer, size, {.seed = item_seed(role_, item)}),
                              fetch_add(endpoint, remote_sum_)});
    }
}

void Stream::check_oldest()
{
    const Note note{"item", checked_};
    const Item& item = under_way_.front();
    check_received(item.receive, item.send.size(), item_seed(opposite(role_), checked_));
    succeeds(item.send);
    succeeds(item.addition);
    CHECK_EQ(load<std::uint64_t>(item.addition.buffer.data()), checked_);
    under_way_.pop_front();
    ++checked_;
}

void Stream::drain()
{
    while (!under_way_.empty())
        check_oldest();
    endpoint.forget_done();
}

void Stream::finish()
{
    drain();
    other_.signal();
    other_.await();
    CHECK_EQ(load<std::uint64_t>(sum_.bytes().data()), checked_);
    CHECK_EQ(endpoint.counters().total(Counter::messages_received), 1 + checked_);
    CHECK_EQ(endpoint.counters().total(Counter::served), checked_);
    CHECK_EQ(endpoint.counters().total(Counter::failures), 0);
}

std::array<std::string, 2> run_stream(Role role, std::size_t items,
                                      const std::function<void(Stream&)>& lead)
{
    const auto take_part = [](Role role, const Channel& other, const auto& body) {
        return stderr_of([&] {
            Stream stream{role, other};
            body(stream);
            stream.finish();
        });
    };
    Process child{[&](const Channel& parent) {
        const std::string said =
            take_part(opposite(role), parent, [&](Stream& stream) { stream.advance(items); });
        parent.write(Bytes{said.begin(), said.end()});
    }};
    std::string said = take_part(role, child, lead);
    const Bytes said_by_child = child.read();
    child.join();
    return {std::move(said), {said_by_child.begin(), said_by_child.end()}};
}

} // namespace weft::test
