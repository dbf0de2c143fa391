// Reads and writes: every call, every size, and what their completions mean.
#include "support/window.h"

namespace weft::test {

namespace {

// Both sides of each limit at which a read or a write travels differently, on some link.
constexpr auto sizes = std::to_array<std::size_t>(
    {0, 1, 16, 17, inject_size, inject_size + 1, 2 * KiB, 2 * KiB + 1, snapshot_max,
     snapshot_max + 1, 32 * KiB + 1, MiB, MiB + 1, 9 * MiB + 7});

// Cuts `size` bytes into `count` runs, some of which may be empty.
std::vector<std::size_t> cut(Random& random, std::size_t size, std::size_t count)
{
    std::vector<std::size_t> runs;
    for (; count > 1; --count)
        size -= runs.emplace_back(random.below(4) == 0 ? 0 : random.below(size / 2 + 1));
    runs.push_back(size);
    return runs;
}

std::vector<iovec> cut(Random& random, Op& op)
{
    std::vector<iovec> pieces;
    std::uint8_t* start = op.data();
    for (const std::size_t size : cut(random, op.size(), 1 + random.below(iov_limit)))
        pieces.push_back({std::exchange(start, start + size), size});
    return pieces;
}

// The target does not see the accesses that its adapter serves.
std::uint64_t carried_out(const Endpoint& initiator, const Endpoint& target)
{
    const LinkKind link = current_link().kind;
    return target.counters().on(link, Counter::served) +
           initiator.counters().on(link, Counter::direct_accesses);
}

// Connects, announces a window of this size, and spends the rest of its life in `idle`.
Process::Body target_with_window(std::size_t size, void (*idle)())
{
    return [size, idle](const Channel& parent) {
        Endpoint endpoint{{.caps = one_sided_caps}};
        connect(endpoint, parent);
        const Window window{endpoint, 0, size};
        announce(window.at(), parent);
        idle();
    };
}

} // namespace

TEST_PAIR(writes_and_reads_of_every_size_move_those_bytes_and_no_other, .caps = one_sided_caps)
{
    for (const fi_addr_t owner : {B, A}) { // The second is a's own memory.
        for (const std::size_t size : sizes) {
            const Note note{"size", size};
            const Window window{owner == B ? b : a, owner, size + 4};
            Op& written = write(a, window.at(3), size);
            CHECK_EQ(succeeds(written).flags, FI_RMA | FI_WRITE);
            written.scribble();
            check_blank(window.bytes().first(3));
            check_pattern(window.bytes().subspan(3, size), written.seed);
            check_blank(window.bytes().last(1));

            const Op& fetched = read(a, window.at(3), size);
            CHECK_EQ(succeeds(fetched).flags, FI_RMA | FI_READ);
            check_pattern(fetched.buffer, written.seed);
            a.forget_done();
        }
    }
    CHECK_EQ(a.counters().on(current_link().kind, Counter::rma_writes), sizes.size());
    CHECK_EQ(a.counters().on(current_link().kind, Counter::rma_reads), sizes.size());
    CHECK_EQ(carried_out(a, b), 2 * sizes.size());
}

TEST_PAIR(every_rma_call_works, .caps = one_sided_caps)
{
    constexpr std::size_t size = inject_size;
    const Window window{b, B, size};
    const std::uint64_t key = window.at().key;
    b.expect_unowned();
    const auto check_data = [&](std::uint64_t data) {
        const Completion entry = b.next_unowned();
        CHECK_EQ(entry.err, 0);
        CHECK_EQ(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
        CHECK_EQ(entry.data, data);
        CHECK_EQ(entry.len, size);
        CHECK_EQ(entry.source, A);
    };

    Op* op = &a.outgoing(size);
    CHECK_EQ(fi_write(a.ep(), op->data(), size, nullptr, B, 0, key, op), 0);
    succeeds(*op);
    Op* copy = &a.incoming(size);
    CHECK_EQ(fi_read(a.ep(), copy->data(), size, nullptr, B, 0, key, copy), 0);
    succeeds(*copy);
    check_pattern(copy->buffer, op->seed);

    Random random{1};
    op = &a.outgoing(size);
    std::vector<iovec> pieces = cut(random, *op);
    CHECK_EQ(fi_writev(a.ep(), pieces.data(), nullptr, pieces.size(), B, 0, key, op), 0);
    copy = &a.incoming(size);
    pieces = cut(random, *copy);
    CHECK_EQ(fi_readv(a.ep(), pieces.data(), nullptr, pieces.size(), B, 0, key, copy), 0);
    succeeds(*op);
    succeeds(*copy);
    check_pattern(copy->buffer, op->seed);

    op = &a.outgoing(size);
    CHECK_EQ(fi_writedata(a.ep(), op->data(), size, nullptr, ~0ULL - 1, B, 0, key, op), 0);
    check_data(~0ULL - 1);
    check_pattern(window.bytes(), op->seed);
    succeeds(*op);

    op = &a.outgoing(size);
    CHECK_EQ(fi_inject_writedata(a.ep(), op->data(), size, 7, B, 0, key), 0);
    op->scribble();
    check_data(7);
    check_pattern(window.bytes(), op->seed);

    op = &a.outgoing(size);
    CHECK_EQ(fi_inject_write(a.ep(), op->data(), size, B, 0, key), 0);
    op->scribble();
    check_round_trip();
    check_pattern(window.bytes(), op->seed);
    settle();
    CHECK_EQ(b.unowned_count(), 0); // Only data makes an entry at the target.
}

TEST_PAIR(completion_data_follows_the_last_byte_of_a_long_write, .caps = one_sided_caps,
          .selective = true, .separate_queues = true)
{
    const Window window{b, B, 5 * MiB};
    b.expect_unowned();
    const Op& op = write(a, window.at(), 5 * MiB, {.data = 5, .silent = true});
    CHECK_EQ(b.next_unowned().len, 5 * MiB);
    check_pattern(window.bytes(), op.seed);
    check_pending(op); // for good: it asked for no entry
    CHECK_EQ(b.unowned_count(), 0);
}

// Each window is a region of several pieces, which lie in memory in the opposite order.
TEST_PAIR(local_and_remote_lists_may_be_cut_anywhere, .caps = one_sided_caps)
{
    for (std::uint64_t seed = 0; seed < (soaking() ? 2000 : 150); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        const std::size_t size = random.below(std::size_t{1} << random.below(21));
        Op& source = a.outgoing(size);

        std::vector<Bytes> memories;
        std::vector<std::vector<iovec>> layouts;
        std::vector<Owned<fid_mr>> regions;
        std::vector<fi_rma_iov> ranges;
        for (const std::size_t run : cut(random, size, 1 + random.below(rma_iov_limit))) {
            const std::size_t offset = random.below(100);
            std::uint8_t* end = &*memories.emplace_back(blank(offset + run + 2)).rbegin();
            std::vector<iovec>& pieces = layouts.emplace_back();
            for (const std::size_t piece :
                 cut(random, offset + run + 1, 1 + random.below(iov_limit)))
                pieces.push_back({end -= piece, piece});
            regions.push_back(open_region(b.domain(), pieces));
            ranges.push_back({offset, run, fi_mr_key(regions.back().get())});
        }
        const auto transfer = [&](Op& op, auto call) {
            const std::vector<iovec> local = cut(random, op);
            const fi_msg_rma msg{local.data(),  nullptr,       local.size(), B,
                                 ranges.data(), ranges.size(), &op,          0};
            post([&] { return call(a.ep(), &msg, 0); });
            succeeds(op);
        };

        transfer(source, fi_writemsg);
        Bytes arrived;
        for (std::size_t i = 0; i < ranges.size(); ++i) {
            Bytes region;
            for (const iovec& piece : layouts[i]) {
                const auto* start = static_cast<const std::uint8_t*>(piece.iov_base);
                region.insert(region.end(), start, start + piece.iov_len);
            }
            const ByteView run = ByteView{region}.subspan(ranges[i].addr, ranges[i].len);
            check_blank(ByteView{region}.first(ranges[i].addr));
            check_blank(ByteView{region}.last(1));
            arrived.insert(arrived.end(), run.begin(), run.end());
        }
        check_same(arrived, source.buffer);

        Op& copy = a.incoming(size);
        transfer(copy, fi_readmsg);
        check_same(copy.buffer, source.buffer);
        a.forget_done();
    }
}

TEST_ON_EACH_LINK(an_access_can_be_the_first_contact)
{
    Endpoint a{{.caps = one_sided_caps}};
    Endpoint b{{.caps = one_sided_caps}};
    const Window window{b, a.insert(b.name()), MiB};
    const Op& written = write(a, window.at(), MiB);
    const Op& fetched = read(a, window.at(), MiB, {.flags = FI_FENCE});
    succeeds(fetched);
    CHECK(written.done());
    check_pattern(fetched.buffer, written.seed);
    CHECK_EQ(a.counters().on(current_link().kind, Counter::rma_bytes), 2 * MiB);
}

TEST_PAIR(floods_of_accesses_both_ways_all_complete, .caps = one_sided_caps)
{
    const std::array windows{Window{b, B, 64 * KiB}, Window{a, A, 64 * KiB}};
    const std::array scratch{Window{b, B, 64 * KiB}, Window{a, A, 64 * KiB}};
    for (const Window& window : windows)
        window.fill(1);
    for (const std::size_t size : {std::size_t{8}, snapshot_max, snapshot_max + 1}) {
        std::vector<const Op*> reads;
        std::vector<const Op*> writes;
        for (unsigned i = 0; i < (size == 8 ? 20'000 : 1500); ++i) {
            Endpoint& initiator = i % 2 == 0 ? a : b;
            reads.push_back(&read(initiator, windows[i % 2].at(), size));
            writes.push_back(&write(initiator, scratch[i % 2].at(), size));
        }
        for (std::size_t i = 0; i < reads.size(); ++i) {
            succeeds(*writes[i]);
            succeeds(*reads[i]);
            check_pattern(reads[i]->buffer, 1);
        }
        a.forget_done();
        b.forget_done();
    }
}

TEST_PAIR(an_endless_stream_of_writes_starves_no_reply_and_no_message, .caps = one_sided_caps)
{
    const Window sink{b, B, 4 * MiB};
    const Window source{a, A, 3 * MiB};
    source.fill(1);
    const Op& fetched = read(b, source.at(), 3 * MiB);
    const Transfer message = start(Arrival::expected, 3 * MiB, 3 * MiB);
    std::array<const Op*, 4> writes{};
    wait_until([&] {
        for (const Op*& slot : writes) {
            if (!slot || slot->done())
                slot = &write(a, sink.at(), 4 * MiB, {.seed = 2});
        }
        return fetched.done() && message.receive.done();
    });
    check_pattern(fetched.buffer, 1);
    check_delivered(message.send, message.receive);
    for (const Op* op : writes)
        succeeds(*op);
}

TEST_ON_EACH_LINK(a_delivery_complete_write_is_visible_to_a_target_that_is_told_by_a_pipe)
{
    constexpr std::size_t largest = sizes.back();
    Process target{[&](const Channel& parent) {
        Endpoint endpoint{{.caps = one_sided_caps}};
        connect(endpoint, parent);
        const Window window{endpoint, 0, largest};
        announce(window.at(), parent);
        for (const std::size_t size : sizes) {
            if (size == largest) // Not one call that could fetch bytes still on their way.
                parent.sleep_until_readable();
            parent.await();
            check_pattern(window.bytes().first(size), size);
            parent.signal();
        }
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Place start = learn_window(connect(endpoint, target), target);
    for (const std::size_t size : sizes) {
        // A stopped target cannot have the bytes, unless its adapter takes them. Until it has, the
        // write must not complete.
        const std::uint64_t direct = endpoint.counters().total(Counter::direct_accesses);
        target.stop();
        const Op& op = write(endpoint, start, size, {.flags = FI_DELIVERY_COMPLETE, .seed = size});
        settle();
        CHECK(!op.done() || endpoint.counters().total(Counter::direct_accesses) > direct);
        target.resume();
        succeeds(op);
        target.signal();
        target.await();
    }
    target.join();
}

TEST_ON_EACH_LINK(a_target_that_never_calls_is_served_all_the_same)
{
    Process target{target_with_window(4 * MiB, sleep_forever)};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Place start = learn_window(connect(endpoint, target), target);
    const Op& written = write(endpoint, start, 4 * MiB);
    const Op& fetched = read(endpoint, start, 4 * MiB);
    succeeds(written);
    succeeds(fetched);
    check_pattern(fetched.buffer, written.seed);
}

TEST_ON_EACH_LINK(a_target_that_reads_no_completion_data_stops_taking_it)
{
    constexpr std::size_t promised = 1 << 18;
    Process target{target_with_window(8, sleep_forever)};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Place start = learn_window(connect(endpoint, target), target);
    std::size_t accepted = 0;
    const auto flood = [&] {
        const std::size_t before = accepted;
        while (fi_inject_writedata(endpoint.ep(), nullptr, 0, 0, start.peer, 0, start.key) == 0)
            CHECK_LT(++accepted, 4 * promised);
        return accepted > before;
    };
    wait_until([&] { return !flood() && accepted > promised; });
    for (unsigned quiet_rounds = 0; quiet_rounds < 10; settle())
        quiet_rounds = flood() ? 0 : quiet_rounds + 1;
    target.kill(); // Or the close would wait for it.
}

TEST_ON_EACH_LINK(a_dead_target_fails_each_access_once)
{
    Process target{target_with_window(32 * MiB, poll_forever)};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Place start = learn_window(connect(endpoint, target), target);
    target.stop();
    std::vector<const Op*> doomed{&read(endpoint, start, 8),
                                  &read(endpoint, start, MiB),
                                  &write(endpoint, start, 8),
                                  &write(endpoint, start, 32 * MiB),
                                  &write(endpoint, start, 8, {.flags = FI_FENCE}),
                                  &endpoint.send(start.peer, 8)};
    target.kill();
    fails_with(FI_ECONNRESET, *doomed.front());
    doomed.push_back(&read(endpoint, start, 8));
    for (const Op* op : doomed)
        CHECK_CONTAINS(fails_with(FI_ECONNRESET, *op).text, "peer 0");
    settle();
}

TEST_ON_EACH_LINK(closing_delivers_accepted_writes_and_completes_nothing)
{
    check_wins_race(3, [] {
        Pair pair{{.caps = one_sided_caps}};
        Endpoint& a = pair.a;
        Endpoint& b = pair.b;
        const Window window{b, B, 3 * MiB};
        b.detach(); // Its background thread does the work.
        // Filling these takes long enough for the two threads to finish what has been started.
        Op& first = a.outgoing(MiB);
        Op& abandoned = a.incoming(MiB);
        Op& fenced = a.outgoing(MiB);
        start_write(a, first, window.at());
        start_read(a, abandoned, window.at(2 * MiB));
        start_write(a, fenced, window.at(MiB), {.flags = FI_FENCE});
        a.close();
        b.attach();
        wait_until([&] { return carried_out(a, b) == 3; });
        settle();
        check_pattern(window.bytes().first(MiB), first.seed);
        check_pattern(window.bytes().subspan(MiB, MiB), fenced.seed);
        return !abandoned.done();
    });
}

TEST_PAIR(an_access_to_a_peer_that_has_closed_fails, .caps = one_sided_caps)
{
    const Window window{b, B, 8};
    b.close();
    fails_with(FI_ESHUTDOWN, write(a, window.at(), 8));
    fails_with(FI_ESHUTDOWN, read(a, window.at(), 8));
    check_blank(window.bytes());
}

} // namespace weft::test
