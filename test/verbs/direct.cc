// Reads and writes that need no CPU at the target.
#include "fixture.h"
#include "support/counting.h"

#include <algorithm>

namespace weft::test {
namespace {

constexpr std::size_t region_size = 2 * zero_copy_sized;

void check_write_and_read(Endpoint& initiator, Place place, std::size_t size, std::uint64_t seed)
{
    succeeds(write(initiator, place, size, {.seed = seed}));
    const Op& fetched = read(initiator, place, size);
    succeeds(fetched);
    check_pattern(fetched.buffer, seed);
}

void check_target_may_be_stopped(int mr_mode)
{
    const Note note{"mr_mode", mr_mode};
    static constexpr std::array<std::size_t, 4> sizes{1, 200, eager_sized, zero_copy_sized};
    constexpr std::size_t gap = 13;
    const Options options{.caps = one_sided_caps, .mr_mode = mr_mode};
    Process target{[&](const Channel& parent) {
        Endpoint endpoint{options};
        const Window window{endpoint, connect(endpoint, parent), region_size};
        announce(window.at(), parent);
        parent.await();
        ByteView rest = window.bytes().subspan(8);
        for (const std::size_t size : sizes) {
            check_blank(rest.first(gap));
            check_pattern(rest.subspan(gap, size), size);
            rest = rest.subspan(gap + size);
        }
        check_blank(rest);
        window.check_guards();
        CHECK_EQ(on_verbs(endpoint, Counter::served), 1);
    }};
    Endpoint endpoint{options};
    Place place = learn_window(connect(endpoint, target), target);
    succeeds(write(endpoint, place, 8));
    place.address += 8;

    target.stop();
    for (const std::size_t size : sizes) {
        place.address += gap;
        check_write_and_read(endpoint, place, size, size);
        place.address += size;
    }
    CHECK_EQ(on_verbs(endpoint, Counter::direct_accesses), 2 * sizes.size());
    target.resume();
    target.signal();
    target.join();
}

Owned<fid_mr> open_with_key(const Endpoint& owner, Buffer buffer, std::uint64_t key,
                            std::uint64_t rights = remote_rights)
{
    fid_mr* region = nullptr;
    CHECK_EQ(fi_mr_reg(owner.domain().domain.get(), buffer.data(), buffer.size(), rights, 0, key, 0,
                       &region, nullptr),
             0);
    return Owned<fid_mr>{region};
}

// Writes until the key is rejected, and says when the first of them has been direct.
void write_until_rejected(Endpoint& endpoint, Place place, std::size_t size, const Channel& target)
{
    await_direct_access(endpoint, place);
    Op& first = endpoint.outgoing(size);
    const auto write_first = [&] {
        start_write(endpoint, first, place);
        succeeds(first);
    };
    CHECK_EQ(growth_of(endpoint, Counter::direct_accesses, write_first), 1);
    target.signal();
    for (int error = 0; error != FI_EKEYREJECTED; endpoint.forget_done()) {
        for (const Op* op : {&write(endpoint, place, size), &write(endpoint, place, size)}) {
            error = finishes(*op).err;
            CHECK(error == 0 || error == FI_ECANCELED || error == FI_EKEYREJECTED);
        }
    }
    target.signal();
}

} // namespace

TEST(a_stopped_target_is_read_and_written_by_its_own_keys_and_offsets)
{
    use_verbs();
    check_target_may_be_stopped(0);
}

TEST(a_refresh_of_a_region_fails_no_write_that_is_under_way)
{
    use_verbs();
    constexpr std::uint64_t refreshes = 15;
    Process initiator{[](const Channel& parent) {
        Endpoint endpoint{{.caps = one_sided_caps}};
        const Place place = learn_window(connect(endpoint, parent), parent);
        for (std::uint64_t round = 0; round < refreshes; ++round) {
            await_direct_access(endpoint, place);
            parent.signal();
            for (int times = 0; times < 3; ++times)
                succeeds(write(endpoint, place, MiB, {.seed = round}));
            endpoint.forget_done();
        }
        CHECK_EQ(on_verbs(endpoint, Counter::reconnects), 0);
        parent.signal();
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Window window{endpoint, connect(endpoint, initiator), 2 * MiB};
    announce(window.at(), initiator);
    const iovec last{window.bytes().last(page_size).data(), page_size};
    for (std::uint64_t round = 0; round < refreshes; ++round) {
        initiator.await();
        sleep_ms(2);
        CHECK_EQ(fi_mr_refresh(window.mr(), &last, 1, 0), 0);
    }
    initiator.await();
    initiator.join();
    check_pattern(window.bytes().first(MiB), refreshes - 1);
}

TEST(a_stopped_target_is_read_and_written_by_virtual_addresses)
{
    use_verbs();
    for (const int mr_mode : {FI_MR_VIRT_ADDR, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY})
        check_target_may_be_stopped(mr_mode);
}

TEST(closing_a_region_revokes_direct_access_and_its_key_can_name_other_memory)
{
    use_verbs();
    const Place place{B, 0, 7};
    Bytes first = blank(eager_sized);
    Bytes second = blank(eager_sized);
    VerbsPair pair;
    const std::string said = stderr_of([&] {
        auto region = open_with_key(pair.b, first, place.key);
        await_direct_access(pair.a, place);
        region.reset();
        fails_with(FI_EKEYREJECTED, write(pair.a, place, eager_sized));
        const Op& refused = read(pair.a, place, 8);
        fails_with(FI_EKEYREJECTED, refused);

        region = open_with_key(pair.b, first, place.key);
        await_direct_access(pair.a, place);
        region.reset();
        region = open_with_key(pair.b, second, place.key);
        check_write_and_read(pair.a, place, eager_sized, 1);
        await_direct_access(pair.a, place);
    });
    check_blank(first);
    check_pattern(second, 1);
    CHECK_EQ(said, "");
    check_stayed_on_verbs(pair.a);
}

TEST(a_region_that_is_closed_under_a_stream_of_direct_writes_changes_no_more)
{
    use_verbs();
    static constexpr std::array<std::size_t, 4> sizes{8, eager_sized, zero_copy_sized, 4 * MiB};
    constexpr std::size_t rounds = 4 * sizes.size();
    Process writer{[](const Channel& parent) {
        Endpoint endpoint{with_rma};
        const fi_addr_t peer = connect(endpoint, parent);
        for (std::size_t round = 0; round < rounds; ++round) {
            write_until_rejected(endpoint, learn_window(peer, parent), sizes[round % sizes.size()],
                                 parent);
        }
        check_stayed_on_verbs(endpoint);
    }};
    Endpoint endpoint{with_rma};
    const fi_addr_t peer = connect(endpoint, writer);
    Random random{1};
    for (std::size_t round = 0; round < rounds; ++round) {
        const Note note{"round", round};
        Window window{endpoint, peer, sizes[round % sizes.size()]};
        const Bytes untouched = blank(window.bytes().size());
        announce(window.at(), writer);
        writer.await();
        sleep_ms(random.below(100));
        window.close();
        std::ranges::copy(untouched, window.bytes().begin());
        writer.await();
        check_blank(window.bytes());
    }
    writer.join();
}

TEST(counters_still_count_what_could_have_been_direct)
{
    use_verbs();
    const auto access = [](VerbsPair& pair, const Window& window) {
        for (std::uint64_t seed = 0; seed < 3; ++seed)
            check_write_and_read(pair.a, window.at(), eager_sized, seed);
    };
    {
        const Note note{"counters on", "the target's endpoint"};
        VerbsPair pair{{.caps = one_sided_caps, .counted = remote_rights}};
        access(pair, Window{pair.b, B, eager_sized});
        check_counts(pair.b.counter(FI_REMOTE_WRITE), 3);
        check_counts(pair.b.counter(FI_REMOTE_READ), 3);
    }
    const Note note{"counters on", "the initiator, and later on the region"};
    VerbsPair pair{{.caps = one_sided_caps, .counted = FI_WRITE | FI_READ}};
    const auto counter = pair.b.domain().open_counter();
    const Window window{pair.b, B, eager_sized};
    access(pair, window);
    CHECK_GE(on_verbs(pair.a, Counter::direct_accesses), 4);
    check_counts(pair.a.counter(FI_WRITE), 3);
    check_counts(pair.a.counter(FI_READ), 3);

    CHECK_EQ(fi_mr_bind(window.mr(), &counter->fid, FI_REMOTE_WRITE), 0);
    access(pair, window);
    check_counts(counter.get(), 3);
    check_counts(pair.a.counter(FI_WRITE), 6);
}

TEST(a_direct_access_triggers_more_work_while_the_initiator_makes_no_call)
{
    use_verbs();
    for (const std::uint64_t kind : {FI_READ, FI_WRITE}) {
        const Note note{"access", kind == FI_READ ? "read" : "write"};
        VerbsPair pair{{.caps = one_sided_caps, .counted = kind}};
        const Window window{pair.b, B, zero_copy_sized};
        await_direct_access(pair.a, window.at());
        fid_cntr* counter = pair.a.counter(kind);
        Triggering initiator{pair.a};
        const Op& triggered = initiator.send({counter, fi_cntr_read(counter) + 1}, B, 8);
        settle();
        sleep_ms(50); // Or the background thread might still be about for earlier work.

        initiator.detach();
        const auto access = [&] {
            if (kind == FI_READ)
                read(pair.a, window.at(), zero_copy_sized);
            else
                write(pair.a, window.at(), zero_copy_sized);
            check_received(pair.b.receive(8), triggered);
        };
        CHECK_EQ(growth_of(pair.a, Counter::direct_accesses, access), 1);
    }
}

TEST(rights_and_bounds_are_still_denied_where_access_is_direct)
{
    use_verbs();
    constexpr std::size_t size = 1000;
    VerbsPair pair;
    const Window readable{pair.b, B, size, FI_REMOTE_READ};
    await_direct_access(pair.a, readable.at());
    fails_with(FI_EACCES, write(pair.a, readable.at(), 8));
    fails_with(FI_EFAULT, read(pair.a, readable.at(size - 7), 8));

    const Window writable{pair.b, B, size, FI_REMOTE_WRITE};
    succeeds(write(pair.a, writable.at(), size));
    const auto write_again = [&] { succeeds(write(pair.a, writable.at(), size, {.seed = 1})); };
    CHECK_EQ(growth_of(pair.a, Counter::direct_accesses, write_again), 1);
    const Op& refused = read(pair.a, writable.at(), 8);
    fails_with(FI_EACCES, refused);
    check_blank(refused.buffer);
    for (const std::uint64_t offset : {size - 7, size, ~std::uint64_t{3}})
        fails_with(FI_EFAULT, write(pair.a, writable.at(offset), 8));

    check_blank(readable.bytes());
    check_pattern(writable.bytes(), 1);
    writable.check_guards();
    CHECK_EQ(on_verbs(pair.b, Counter::denied), 6);
    CHECK_EQ(on_verbs(pair.a, Counter::reconnects), 0);
}

TEST(an_endpoint_without_the_capability_to_be_written_is_not_written_directly)
{
    use_verbs();
    Endpoint a{with_rma};
    Endpoint b{{.caps = FI_RMA | FI_REMOTE_READ}};
    introduce({&a, &b});
    const Window window{b, B, 8};
    await_direct_access(a, window.at());
    fails_with(FI_EACCES, write(a, window.at(), 8));
    check_blank(window.bytes());
}

TEST(a_write_with_completion_data_still_tells_the_target)
{
    use_verbs();
    VerbsPair pair;
    const Window window{pair.b, B, eager_sized};
    await_direct_access(pair.a, window.at());
    pair.b.expect_unowned();
    const Op& written = write(pair.a, window.at(), eager_sized, {.data = 42});
    CHECK_EQ(pair.b.next_unowned().data, 42);
    check_pattern(window.bytes(), written.seed);
    succeeds(written);
}

TEST(direct_accesses_keep_their_order_with_sends_and_atomics)
{
    use_verbs();
    VerbsPair pair;
    const Window window{pair.b, B, zero_copy_sized};
    const Place last_word = window.at(zero_copy_sized - 8);
    const auto word_in = [](Op& op) {
        succeeds(op);
        return cell_of(Buffer{op.buffer}.last(8));
    };
    for (int round = 0; round < (soaking() ? 50 : 1); ++round) {
        await_direct_access(pair.a, window.at());
        const std::uint64_t direct = on_verbs(pair.a, Counter::direct_accesses);
        const Op& ahead = write(pair.a, window.at(), zero_copy_sized);
        check_delivered(pair.a.send(B, 8), pair.b.receive(8));
        check_same(window.bytes().last(8), ByteView{ahead.buffer}.last(8));
        check_pattern(window.bytes(), ahead.seed);
        CHECK_EQ(on_verbs(pair.a, Counter::direct_accesses), direct + 1);

        await_direct_access(pair.a, window.at());
        Op& large = write(pair.a, window.at(), zero_copy_sized);
        Op& after_write = fetch_add(pair.a, last_word);
        Op& after_atomic = read(pair.a, last_word, 8);
        Op& small = write(pair.a, last_word, 8);
        Op& at_last = read(pair.a, last_word, 8);
        CHECK_EQ(word_in(after_write), word_in(large));
        CHECK_EQ(word_in(after_atomic), word_in(large) + 1);
        CHECK_EQ(word_in(at_last), word_in(small));

        await_direct_access(pair.a, window.at());
        Op& before_write = read(pair.a, window.at(zero_copy_sized - snapshot_max), snapshot_max);
        succeeds(write(pair.a, last_word, 8));
        CHECK_EQ(word_in(before_write), word_in(small));
        pair.a.forget_done();
    }
}

} // namespace weft::test
