// Adapters that fail in mid-run, or before it.
#include "shim/shim.h"
#include "soft_devices.h"
#include "stream.h"
#include "support/job.h"

#include <algorithm>

namespace weft::test {
namespace {

constexpr std::size_t long_transfer = 12 * MiB; // Several RDMA reads.

std::uint64_t on_tcp(const Endpoint& endpoint, Counter which)
{
    return endpoint.counters().on(LinkKind::tcp, which);
}

// Either side may see the cause, or both.
void check_one_line_at_most_each(const std::array<std::string, 2>& said)
{
    const Note note{"stderr", said[0] + said[1]};
    CHECK_GE(moves_to_tcp_in(said[0] + said[1]), 1);
    for (const std::string& text : said)
        CHECK_LE(moves_to_tcp_in(text), 1);
}

// The same, for two endpoints in this process.
void check_move_is_announced(const std::function<void()>& body)
{
    int status = 0;
    const std::string said = stderr_of([&] { status = status_of(body); });
    const Note note{"stderr", said};
    CHECK_EQ(status, 0);
    CHECK_GE(moves_to_tcp_in(said), 1);
    CHECK_LE(moves_to_tcp_in(said), 2);
}

void cut_under_a_stream(const SoftDevices& devices, Role role, std::size_t items_before)
{
    const Note note{"items before the cut", items_before};
    constexpr std::size_t cycle = Stream::cycle;
    check_one_line_at_most_each(run_stream(role, items_before + 3 * cycle, [&](Stream& stream) {
        stream.advance(items_before);
        check_stayed_on_verbs(stream.endpoint);
        devices.cut(0);
        stream.advance(2 * cycle);
        stream.drain();
        CHECK_GT(on_tcp(stream.endpoint, Counter::messages_received), 0);

        devices.mend(0);
        const auto go_on = [&] {
            stream.advance(cycle);
            stream.drain();
        };
        CHECK_EQ(growth_of(stream.endpoint, Counter::work_requests, go_on), 0);
    }));
}

// Three overlapping writes, each with a read behind it, all started at once. Returns false if the
// connection has left a write in doubt.
bool write_and_read_back(Endpoint& initiator, const Window& window)
{
    std::vector<std::pair<const Op*, const Op*>> accesses;
    Bytes expected(window.bytes().size());
    for (const std::size_t size : {expected.size(), snapshot_max, std::size_t{8}}) {
        // Only a long read may be overtaken.
        const Envelope order{.flags = size == snapshot_max ? FI_FENCE : 0};
        const Place tail = window.at(expected.size() - size);
        const Op& written = write(initiator, tail, size, order);
        accesses.emplace_back(&written, &read(initiator, tail, size));
        std::ranges::copy(written.buffer, Buffer{expected}.last(size).begin());
    }
    bool is_whole = true;
    for (const auto& [written, fetched] : accesses) {
        succeeds(*fetched);
        if (finishes(*written).err == FI_ECONNABORTED) {
            is_whole = false;
        } else {
            succeeds(*written);
            check_same(fetched->buffer, written->buffer);
        }
    }
    if (is_whole)
        check_same(window.bytes(), expected);
    initiator.forget_done();
    return is_whole;
}

void check_first_contact_is_on_tcp(Endpoint& a, Endpoint& b)
{
    introduce({&a, &b});
    check_delivered(a.send(B, zero_copy_sized), b.receive(zero_copy_sized));
    check_delivered(b.send(A, 8), a.receive(8));
    for (const Endpoint* endpoint : {&a, &b})
        CHECK_EQ(on_tcp(*endpoint, Counter::messages_received), 1);
}

void check_idle_peer_outlasts_outages(int outages)
{
    const SoftDevices devices{"net0"};
    VerbsPair pair;
    // Any acknowledgement that met a cut would be a failure of verbs.
    const auto await_silence = [&] {
        for (std::uint64_t before = 0; before != devices.packets(0);) {
            before = devices.packets(0);
            for (int i = 0; i < 20; ++i)
                settle();
        }
    };
    const auto flap = [&] {
        await_silence();
        devices.cut(0);
        settle();
        devices.mend(0);
        for (const std::size_t size : {std::size_t{8}, zero_copy_sized})
            check_delivered(pair.a.send(B, size), pair.b.receive(size));
        pair.check_round_trip();
    };
    for (int round = 0; round < outages; ++round)
        CHECK_EQ(stderr_of(flap), "");
    check_stayed_on_verbs(pair.a);
    check_stayed_on_verbs(pair.b);
}

} // namespace

TEST(a_stream_and_its_fetch_and_adds_finish_over_tcp_when_the_first_adapter_goes_down)
{
    const SoftDevices devices{"net0,net1"};
    cut_under_a_stream(devices, Role::client, Stream::cycle + 4);
}

TEST(a_stream_finishes_over_tcp_wherever_it_is_cut)
{
    const SoftDevices devices{"net0"};
    Random random{soak_seed() + 1};
    for (int round = 0; round < 8; ++round)
        for_each_role([&](Role role) { cut_under_a_stream(devices, role, 1 + random.below(40)); });
}

// Nothing else is sent, so it is always a direct access that meets the cut. Another process makes
// that, since a soft device does its work on the processor that posts it.
TEST(direct_reads_and_writes_finish_over_tcp_in_order_when_the_adapter_goes_down)
{
    const SoftDevices devices{"net0"};
    Random random{soak_seed() + 1};
    for (int round = 0; round < (soaking() ? 30 : 1); ++round, devices.mend(0)) {
        const Note note{"round", round};
        const auto delay_ms = static_cast<unsigned>(random.below(50));
        Process cutter{[&](const Channel& parent) {
            parent.sleep_until_readable();
            sleep_ms(delay_ms);
            devices.cut(0);
        }};
        check_move_is_announced([&] {
            VerbsPair pair;
            const Window window{pair.b, B, round % 2 == 0 ? zero_copy_sized : 4 * MiB};
            await_direct_access(pair.a, window.at());
            const auto access = [&] { CHECK(write_and_read_back(pair.a, window)); };
            CHECK_EQ(growth_of(pair.a, Counter::direct_accesses, access), 6);
            cutter.signal();
            while (on_tcp(pair.b, Counter::served) == 0 && write_and_read_back(pair.a, window)) {
            }
            cutter.join();
            access();
            window.check_guards();
        });
    }
}

TEST(a_striped_message_finishes_over_tcp_when_the_second_adapter_goes_down)
{
    const SoftDevices devices{"net0,net1"};
    check_move_is_announced([&] {
        VerbsPair pair;
        pair.await_all_rails();
        const std::uint64_t received = pair.b.counters().total(Counter::messages_received);
        const std::uint64_t before = devices.packets(1);
        // The adapters go on reading while the cut is made, and must not finish meanwhile.
        const Transfer large = pair.start(Arrival::expected, 4 * long_transfer, 4 * long_transfer);
        const Transfer small = pair.start(Arrival::expected, 8, 8);
        wait_until([&] { return devices.packets(1) > before + 100; });
        devices.cut(1);
        check_delivered(large.send, large.receive);
        check_delivered(small.send, small.receive);
        CHECK_GT(on_tcp(pair.a, Counter::writes), 0);
        pair.check_round_trip();
        CHECK_EQ(pair.b.counters().total(Counter::messages_received) - received, 3);
    });
}

TEST(an_endpoint_prints_one_line_however_many_peers_move_to_tcp)
{
    const SoftDevices devices{"net0"};
    constexpr std::size_t peers = 3;
    Job{2,
        [&](Rank& rank) {
            const Endpoints endpoints{rank.index == 0 ? 1 : peers};
            rank.introduce(endpoints.all());
            const auto exchange = [&] {
                for (fi_addr_t peer = 1; peer <= peers; ++peer) {
                    Endpoint& own = *endpoints.all()[rank.index == 0 ? 0 : peer - 1];
                    const Op& send = own.send(rank.index == 0 ? peer : 0, 100, {.seed = peer});
                    check_received(own.receive(100, {.source = rank.index == 0 ? peer : 0}), 100,
                                   peer);
                    succeeds(send);
                }
                rank.barrier();
            };
            exchange();
            const std::string said = stderr_of([&] {
                rank.barrier();
                if (rank.index == 0)
                    devices.cut(0);
                rank.barrier();
                exchange();
            });
            const Note note{"stderr", said};
            CHECK_LE(moves_to_tcp_in(said), endpoints.all().size());
            for (const Endpoint* endpoint : endpoints.all())
                CHECK_EQ(on_tcp(*endpoint, Counter::messages_received),
                         rank.index == 0 ? peers : 1);
        }}
        .join();
}

TEST(an_idle_peer_stays_on_verbs_through_a_short_outage)
{
    check_idle_peer_outlasts_outages(5);
}

TEST(a_peer_stays_on_verbs_if_a_send_comes_before_the_news_that_the_port_is_back)
{
    shim::pretend("no-port-active");
    check_idle_peer_outlasts_outages(2);
}

TEST(a_first_contact_falls_back_to_tcp_when_the_adapter_has_gone_down)
{
    const SoftDevices devices{"net0"};
    check_move_is_announced([&] {
        Endpoint a;
        Endpoint b;
        devices.cut(0);
        check_first_contact_is_on_tcp(a, b);
    });
}

// rdma_cm finds no route from one soft device to the other.
TEST(a_first_contact_falls_back_to_tcp_when_the_adapters_cannot_reach_each_other)
{
    const SoftDevices devices{"net0"};
    check_move_is_announced([] {
        Endpoint a;
        const Setting other_network{"FI_WEFT_IFACE", "net1"};
        Endpoint b;
        check_first_contact_is_on_tcp(a, b);
    });
}

TEST(a_peer_without_verbs_is_reached_over_tcp_in_silence)
{
    use_verbs();
    for (const auto& [setting, value] :
         {std::pair{"FI_WEFT_LINKS", "tcp"}, std::pair{"FI_WEFT_IFACE", "lo"}}) {
        const Note note{setting, value};
        for_each_role([setting = setting, value = value](Role role) {
            Endpoint with;
            const Setting no_verbs{setting, value};
            Endpoint without;
            const auto talk = [&] {
                const bool is_active = role == Role::client;
                check_first_contact_is_on_tcp(is_active ? with : without,
                                              is_active ? without : with);
            };
            CHECK_EQ(stderr_of(talk), "");
        });
    }
}

TEST(without_tcp_a_first_contact_that_verbs_cannot_make_fails_and_the_next_succeeds)
{
    const SoftDevices devices{"net0", "verbs"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "3"};
    Endpoint a;
    Endpoint b;
    introduce({&a, &b});
    const Op& receive = b.receive(8);
    devices.cut(0);
    stderr_of(
        [&] { CHECK_CONTAINS(fails_with(FI_EHOSTUNREACH, a.send(B, 8)).text, "FI_WEFT_LINKS"); });
    devices.mend(0);
    sleep_ms(150); // A device that has failed to open is left alone for 0.1 s.
    check_delivered(a.send(B, 8), receive);
    check_stayed_on_verbs(a);
}

TEST(without_tcp_a_stream_waits_for_the_adapter_to_come_up_again)
{
    const SoftDevices devices{"net0", "verbs"};
    constexpr std::size_t outages = 3;
    for_each_role([&](Role role) {
        run_stream(role, outages * 2 * Stream::cycle, [&](Stream& stream) {
            for (std::size_t outage = 1; outage <= outages; ++outage) {
                stream.advance(Stream::cycle);
                stream.drain();
                devices.cut(0);
                stream.advance(Stream::cycle);
                for (const Stopwatch down; down.elapsed() < outage * Seconds{0.5};)
                    settle();
                devices.mend(0);
                stream.drain();
            }
            CHECK_GE(on_verbs(stream.endpoint, Counter::reconnects), outages);
            check_stayed_on_verbs(stream.endpoint);
        });
    });
}

TEST(without_tcp_a_peer_is_dead_once_the_adapter_has_been_down_for_the_timeout)
{
    const SoftDevices devices{"net0", "verbs"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "3"};
    VerbsPair pair;
    const Window window{pair.b, B, 8};
    const Stopwatch stopwatch;
    const std::string said = stderr_of([&] {
        devices.cut(0);
        const std::array aimed{&pair.a.send(B, zero_copy_sized), &pair.a.receive(8, {.source = B}),
                               &fetch_add(pair.a, window.at())};
        for (const Op* op : aimed) {
            const Completion& entry = finishes(*op);
            const Note note{"error", entry.text};
            CHECK(entry.err == FI_ETIMEDOUT || entry.err == FI_ECONNRESET); // If b gave up first.
        }
    });
    CHECK_GE(stopwatch.elapsed().count(), 3.0);
    CHECK_CONTAINS(said, "weft: ");
    CHECK_EQ(on_tcp(pair.a, Counter::writes), 0);
    check_blank(window.bytes());
}

} // namespace weft::test
