// Small messages that outrun their receiver, and credit that idle peers hold.
#include "support/job.h"
#include "support/usage.h"
#include "support/window.h"

#include <rdma/fi_tagged.h>

namespace weft::test {

namespace {

// Small messages get this much, however low the setting is.
constexpr std::size_t least_room = 8 * MiB;
constexpr std::uint64_t well_past_least_room = 150'000;

// Each carries its own tag.
void inject_numbered(const Endpoint& endpoint, fi_addr_t to, std::uint64_t count)
{
    for (std::uint64_t tag = 0; tag < count; ++tag)
        post([&] { return fi_tinject(endpoint.ep(), &tag, sizeof tag, to, tag); });
}

// With no Op, which would take most of the time and of the memory.
void receive_numbered(const Endpoint& endpoint, std::uint64_t tag, fi_addr_t from = FI_ADDR_UNSPEC)
{
    std::uint64_t word = ~tag;
    CHECK_EQ(fi_trecv(endpoint.rx(), &word, sizeof word, nullptr, from, tag, 0, &word), 0);
    fi_cq_tagged_entry entry{};
    for (const Stopwatch stopwatch; fi_cq_read(endpoint.receive_cq(), &entry, 1) != 1;)
        CHECK_LT(stopwatch.elapsed().count(), 3 * default_patience_seconds);
    CHECK_EQ(word, tag);
}

// Returns how many calls were accepted before none was for half a second.
std::uint64_t count_until_held_back(const std::function<ssize_t(std::uint64_t index)>& call)
{
    std::uint64_t accepted = 0;
    for (Stopwatch refused; refused.elapsed() < Seconds{0.5};) {
        const ssize_t result = call(accepted);
        if (result == 0) {
            CHECK_LT(++accepted, 1'000'000);
            refused = {};
        } else {
            CHECK_EQ(result, -FI_EAGAIN);
            sleep_ms(1);
        }
    }
    return accepted;
}

std::uint64_t inject_until_held_back(const Endpoint& endpoint, fi_addr_t to)
{
    return count_until_held_back(
        [&](std::uint64_t tag) { return fi_tinject(endpoint.ep(), &tag, sizeof tag, to, tag); });
}

} // namespace

TEST_ON_EACH_LINK(a_receiver_that_posts_nothing_holds_its_sender_back_and_then_frees_the_memory)
{
    const Setting default_room{"FI_WEFT_UNEXPECTED_MAX", nullptr};
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = connect(endpoint, parent);
        parent.await();
        parent.write_value(inject_until_held_back(endpoint, peer));
    }};
    Endpoint endpoint;
    connect(endpoint, sender);
    const std::int64_t before = private_resident_bytes();
    sender.signal();
    const auto count = sender.read_value<std::uint64_t>();
    sender.join();
    const std::int64_t at_height = private_resident_bytes();
    for (std::uint64_t tag = count; tag-- > 0;)
        receive_numbered(endpoint, tag);
    if (memory_is_measurable()) {
        CHECK_GT(at_height - before, 32 * MiB);
        CHECK_LE(at_height - before, 66 * MiB);
        CHECK_LE(private_resident_bytes() - before, 4 * MiB);
    }
}

TEST_ON_EACH_LINK(a_slow_receiver_holds_its_sender_to_its_own_pace)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        inject_numbered(endpoint, connect(endpoint, parent), well_past_least_room);
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, sender);
    endpoint.receive(8, {.tag = UINT64_MAX}); // as for an order to stop
    const auto count = [&](Counter which) { return endpoint.counters().total(which); };
    for (std::uint64_t tag = 0; tag < well_past_least_room; ++tag) {
        for (const Stopwatch stopwatch; tag < 800 && stopwatch.elapsed() < Seconds{1e-3};)
            endpoint.poll();
        receive_numbered(endpoint, tag, peer);
        if (tag % 100 == 0)
            CHECK_LE(count(Counter::unexpected) - count(Counter::dequeued), least_room / 160);
    }
    sender.join();
}

TEST_ON_EACH_LINK(two_million_small_messages_can_be_received_in_reverse)
{
    const Setting default_room{"FI_WEFT_UNEXPECTED_MAX", nullptr};
    const std::uint64_t count = in_guest() || sanitized() ? 500'000 : 2'000'000;
    Process sender{[&](const Channel& parent) {
        Endpoint endpoint;
        inject_numbered(endpoint, connect(endpoint, parent), count);
    }};
    Endpoint endpoint;
    connect(endpoint, sender);
    for (std::uint64_t tag = count; tag-- > 0;)
        receive_numbered(endpoint, tag);
    sender.join();
}

TEST_ON_EACH_LINK(a_loop_of_peeks_finds_a_message_behind_the_backlog)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        inject_numbered(endpoint, connect(endpoint, parent), well_past_least_room);
    }};
    Endpoint endpoint;
    connect(endpoint, sender);
    wait_until([&] {
        endpoint.forget_done();
        const Envelope last{.tag = well_past_least_room - 1, .flags = FI_PEEK};
        return finishes(endpoint.receive(0, last)).err == 0;
    });
    sender.join();
}

TEST_ON_EACH_LINK(a_write_behind_the_backlog_reaches_a_target_that_posts_nothing)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    Process sender{[](const Channel& parent) {
        Endpoint endpoint{{.caps = one_sided_caps}};
        const Place place = learn_window(connect(endpoint, parent), parent);
        inject_numbered(endpoint, place.peer, least_room / 128);
        succeeds(write(endpoint, place, 8, {.data = 7}));
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Window window{endpoint, A, 8};
    connect(endpoint, sender);
    announce(window.at(), sender);
    CHECK_EQ(endpoint.next_unowned().data, 7);
    sender.join();
}

TEST_ON_EACH_LINK(a_receiver_that_makes_no_call_names_the_sender_that_it_holds_back)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = connect(endpoint, parent);
        inject_until_held_back(endpoint, peer);
        sleep_ms(300);
        parent.signal();
    }};
    const Setting timeout{"FI_WEFT_TIMEOUT", "300ms"};
    Endpoint endpoint;
    connect(endpoint, sender);
    CHECK_CONTAINS(stderr_of([&] { sender.sleep_until_readable(); }), "FI_WEFT_UNEXPECTED_MAX");
    sender.join();
}

TEST_ON_EACH_LINK(two_that_flood_each_other_before_they_receive_both_get_through)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    Job job{2, [](Rank& rank) {
                Endpoint endpoint;
                rank.introduce({&endpoint});
                inject_numbered(endpoint, 1 - rank.index, well_past_least_room);
                for (std::uint64_t tag = 0; tag < well_past_least_room; ++tag)
                    receive_numbered(endpoint, tag);
                rank.barrier();
            }};
    job.join();
}

TEST_ON_EACH_LINK(a_sleeping_target_with_a_full_backlog_still_serves_its_peers)
{
    constexpr Options automatic{.caps = one_sided_caps, .progress = FI_PROGRESS_AUTO};
    for (const bool is_of_entries : {false, true}) {
        const Note note{"of entries", is_of_entries};
        Process target{[&](const Channel& parent) {
            Endpoint endpoint{automatic};
            const Window window{endpoint, A, 8};
            connect(endpoint, parent);
            announce(window.at(), parent);
            parent.sleep_until_readable();
            check_pattern(window.bytes(), 1);
            endpoint.close();
        }};
        Endpoint endpoint{automatic};
        const Place place = learn_window(connect(endpoint, target), target);
        const std::uint64_t accepted =
            !is_of_entries ? inject_until_held_back(endpoint, place.peer)
                           : count_until_held_back([&](std::uint64_t data) {
                                 return fi_inject_writedata(endpoint.ep(), &data, 8, data,
                                                            place.peer, 0, place.key);
                             });
        CHECK_GT(accepted, 1 << 18);
        succeeds(write(endpoint, place, 8, {.seed = 1}));
        target.signal();
        target.join();
    }
}

// Only a send that has credit completes while its receiver is stopped.
TEST_ON_EACH_LINK(a_newcomer_gets_credit_however_many_idle_peers_came_first)
{
    const Setting room{"FI_WEFT_UNEXPECTED_MAX", "1M"};
    constexpr std::size_t idle_count = 40;
    Process hub{[](const Channel& parent) {
        Endpoint endpoint;
        parent.write(endpoint.name());
        poll_forever();
    }};
    const Name name = hub.read();
    const Endpoints peers{idle_count + 1};
    for (Endpoint* peer : peers.all())
        succeeds(peer->send(peer->insert(name), 8, {.flags = FI_DELIVERY_COMPLETE}));
    hub.stop();
    for (Endpoint* peer : {peers.all().back(), peers.all().front()})
        succeeds(peer->send(0, KiB));
    hub.resume();
}

} // namespace weft::test
