// The shared-memory link on its own, with both ends of each channel in this process.
#include <deque>
#include <thread>

#include "base/error.h"
#include "link/shm/channel.h"
#include "sim/scattered_bytes.h"
#include "support/check.h"

namespace weft::shm {
namespace {

// What a link takes for a peer is any address: here, that of the bytes received from it.
using Stream = std::vector<std::byte>;

struct Collector {
    static void on_bytes(Peer& peer, Bytes bytes)
    {
        auto& stream = reinterpret_cast<Stream&>(peer);
        stream.insert(stream.end(), bytes.begin(), bytes.end());
    }
    static void on_bytes(Peer& peer, Bytes head, Bytes body)
    {
        on_bytes(peer, head);
        on_bytes(peer, body);
    }
    static bool only_copies(Peer&) { return true; }
    void on_violation(Peer&, std::string_view cause) { violation = cause; }

    std::string violation;
};

// One direction of a pair of channels.
struct Pipe {
    static constexpr int no_socket = -1; // Neither side sleeps.

    Pipe(ChannelSet& from, ChannelSet& to)
        : writing(from, reinterpret_cast<Peer&>(unused), Side::active, rings, to.home_file(),
                  no_socket),
          reading(to, reinterpret_cast<Peer&>(received), Side::passive, rings, from.home_file(),
                  no_socket)
    {}

    std::size_t write(Bytes bytes)
    {
        const iovec piece{const_cast<std::byte*>(bytes.data()), bytes.size()};
        return writing.writer().write({{&piece, 1}, bytes.size()});
    }

    Stream unused;
    Stream received;
    Fd rings = ChannelSet::make_rings_file();
    Channel writing;
    Channel reading;
};

Stream noise(std::size_t size)
{
    sim::Random random{size};
    return sim::noise(random, size);
}

TEST(a_stream_crosses_between_threads_in_pieces_of_any_size)
{
    ChannelSet sender;
    ChannelSet receiver;
    Pipe pipe{sender, receiver};
    const Stream bytes = noise(24_MiB);
    const std::jthread writer{[&] {
        sim::Random random{1};
        for (Bytes rest = bytes; !rest.empty(); std::this_thread::yield()) {
            // Mostly small, so that slot numbers wrap around as well as line numbers.
            const std::size_t most = random.one_in(100) ? 200'000 : 300;
            const Bytes piece = rest.first(std::min(rest.size(), 1 + random.up_to(most)));
            Writer::InSlotOrHeap direct{pipe.writing.writer()};
            std::byte* room = random.one_in(2) && piece.size() <= heap_piece
                                  ? direct.reserve(piece.size())
                                  : nullptr;
            if (room) {
                std::memcpy(room, piece.data(), piece.size());
                direct.commit(piece.size());
            }
            rest = rest.subspan(room ? piece.size() : pipe.write(piece));
        }
    }};
    Peer& peer = pipe.reading.peer();
    Reader& reader = pipe.reading.reader();
    const auto take = [&](auto... parts) {
        Collector::on_bytes(peer, parts...);
        return true;
    };
    sim::Random random{2};
    for (Collector collector; pipe.received.size() < bytes.size();) {
        Channel* found = nullptr;
        if (random.one_in(2) && receiver.try_find_input(found) && found)
            CHECK(reader.try_take<0>(take) || reader.try_take_with_extent(take));
        else if (!receiver.poll(collector))
            std::this_thread::yield();
    }
    CHECK(pipe.received == bytes);
}

TEST(readers_that_have_stopped_do_not_hold_up_the_others)
{
    ChannelSet sender;
    ChannelSet stopped;
    ChannelSet reading;
    const Stream bytes = noise(2_MiB);
    std::deque<Pipe> stuck;
    for (std::size_t i = 0; i < chunk_count; ++i)
        CHECK_GT(stuck.emplace_back(sender, stopped).write(bytes), 0);

    Pipe pipe{sender, reading};
    Collector collector;
    for (Bytes rest = bytes; !rest.empty(); reading.poll(collector)) {
        const std::size_t written = pipe.write(rest);
        CHECK_GT(written, 0);
        rest = rest.subspan(written);
    }
    CHECK(pipe.received == bytes);
    stopped.poll(collector);
    for (const Pipe& late : stuck) {
        CHECK(!late.received.empty());
        CHECK(std::equal(late.received.begin(), late.received.end(), bytes.begin()));
    }
}

// Whether the last of `count` payloads of 4 KiB, each read at once, went through the pool.
bool ends_in_pool(Pipe& pipe, unsigned count)
{
    const Stream bytes = noise(4_KiB);
    Collector collector;
    bool is_in_pool = false;
    while (count-- > 0) {
        CHECK_EQ(pipe.write(bytes), bytes.size());
        is_in_pool = pipe.reading.reader().has_long_input();
        pipe.reading.reader().drain(pipe.reading.peer(), collector);
        CHECK(std::exchange(pipe.received, {}) == bytes);
    }
    return is_in_pool;
}

TEST(a_busy_reader_gets_short_payloads_through_the_pool_while_half_of_it_has_been_read)
{
    ChannelSet sender;
    ChannelSet receiver;
    Pipe busy{sender, receiver};
    CHECK(!ends_in_pool(busy, 1));
    CHECK(ends_in_pool(busy, 600));

    ChannelSet slow;
    std::deque<Pipe> others;
    for (std::size_t i = 0; i < chunk_count / 2; ++i)
        CHECK_EQ(others.emplace_back(sender, slow).write(noise(chunk_size)), chunk_size);
    CHECK(!ends_in_pool(busy, 600));

    // Their writers stay idle.
    Collector collector;
    for (Pipe& other : others)
        other.reading.reader().drain(other.reading.peer(), collector);
    CHECK(ends_in_pool(busy, 600));
}

TEST(a_copier_is_exact_on_either_kind_of_processor)
{
    const Stream source = noise(40_KiB);
    for (const bool never_bypasses : {false, true}) {
        Copier copier{never_bypasses};
        sim::Random random{1};
        for (unsigned round = 0; round < 1000; ++round) {
            const Bytes from =
                Bytes{source}.subspan(random.up_to(cache_line), random.up_to(33_KiB));
            const std::size_t at = random.up_to(cache_line);
            Stream to(at + from.size() + cache_line, std::byte{0xff});
            Stream expected = to;
            std::ranges::copy(from, &expected[at]);
            copier.copy(&to[at], from.data(), from.size());
            CHECK(to == expected);
        }
    }
}

TEST(all_that_a_writer_has_left_behind_is_drained_at_once)
{
    ChannelSet sender;
    ChannelSet receiver;
    Pipe pipe{sender, receiver};
    pipe.reading.reader().wait();
    Stream written;
    for (const std::size_t size : {16_KiB, 4_KiB, std::size_t{8}}) {
        for (const Stream bytes = noise(size); pipe.write(bytes) > 0;)
            written.insert(written.end(), bytes.begin(), bytes.end());
    }
    CHECK_GT(written.size(), most_chunks_held * chunk_size + heap_size);
    CHECK(pipe.writing.writer().is_still_full());
    Collector collector;
    pipe.reading.drain_remains(collector);
    CHECK(pipe.received == written);
    CHECK(!pipe.writing.writer().is_still_full());
}

TEST(a_ring_that_has_been_quiet_is_read_at_the_next_poll)
{
    ChannelSet sender;
    ChannelSet receiver;
    std::deque<Pipe> pipes;
    for (unsigned i = 0; i < 100; ++i)
        pipes.emplace_back(sender, receiver);
    const Stream bytes = noise(5);
    Collector collector;
    sim::Random random{1};
    for (unsigned round = 0; round < 200; ++round) {
        for (std::uint64_t polls = random.below(20'000); polls > 0; --polls)
            receiver.poll(collector);
        Pipe& pipe = pipes[random.below(pipes.size())];
        pipe.write(bytes);
        CHECK(receiver.poll(collector));
        CHECK(std::exchange(pipe.received, {}) == bytes);
    }
}

TEST(a_slot_that_points_outside_is_a_violation)
{
    for (const Label label :
         {Label{1, inline_max + 1}, Label{1, 0, {.size = 1, .chunk = chunk_count + 1}},
          Label{1, 0, {.size = chunk_size + 1, .chunk = 1}},
          Label{1, 0, {.size = 65, .line = chunk_lines - 1, .chunk = 1}},
          Label{1, 0, {.size = 65, .line = heap_lines - 1}}}) {
        ChannelSet sender;
        ChannelSet receiver;
        Pipe pipe{sender, receiver};
        const Mapping rings{pipe.rings, sizeof(Rings)};
        rings.as<Rings>()->from_active.slots[0].label = label.word();
        Collector collector;
        receiver.poll(collector);
        CHECK_CONTAINS(collector.violation, "a slot of its ring");
        CHECK(pipe.received.empty());
    }
}

TEST(shared_memory_of_the_wrong_size_is_refused)
{
    try {
        const Mapping rings{make_sealed_file("short", 4_KiB), sizeof(Rings)};
    } catch (const Error& error) {
        CHECK_CONTAINS(error.what(), "not sealed at");
        return;
    }
    test::fail("it was mapped");
}

} // namespace
} // namespace weft::shm
