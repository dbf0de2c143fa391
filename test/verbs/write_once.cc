// A write takes effect at most once, and fails only for a fault or with its own region.
#include "soft_devices.h"

#include <algorithm>

namespace weft::test {
namespace {

// A stream of writes, each to a place of its own. The target blanks each place once it is written,
// as one clears a flag, and so counts how often that happens.
class Flags {
public:
    Flags(Endpoint& writer, Endpoint& target, fi_addr_t owner, std::size_t size)
        : writer_{writer}, size_{size}, window_{target, owner, depth * size}
    {
        make_direct();
    }

    // As a new connection needs.
    void make_direct() { await_direct_access(writer_, window_.at()); }

    // Starts a write to each place that is free.
    void raise()
    {
        for (std::size_t i = 0; i < depth; ++i) {
            if (!flags_[i].write)
                flags_[i].write = &write(writer_, window_.at(i * size_), size_);
        }
    }

    // Does not poll. Returns whether no write is under way.
    bool clear()
    {
        for (std::size_t i = 0; i < depth; ++i)
            clear(flags_[i], window_.bytes().subspan(i * size_, size_));
        return std::ranges::none_of(flags_, [](const Flag& flag) { return flag.write; });
    }

    void drain()
    {
        wait_until([&] { return clear(); });
        window_.check_guards();
    }

    bool may_be_aborted = false;

private:
    struct Flag {
        const Op* write = nullptr;
        unsigned sightings = 0;
    };
    static constexpr std::size_t depth = 16;

    void clear(Flag& flag, Buffer place)
    {
        if (!flag.write)
            return check_blank(place);
        if (std::ranges::equal(place, flag.write->buffer)) {
            std::ranges::copy(blank(size_), place.begin());
            CHECK_EQ(++flag.sightings, 1);
        }
        if (!flag.write->done())
            return;
        if (may_be_aborted && finishes(*flag.write).err != 0) {
            CHECK_CONTAINS(fails_with(FI_ECONNABORTED, *flag.write).text, "may have taken effect");
        } else {
            succeeds(*flag.write);
            CHECK_EQ(flag.sightings, 1);
        }
        flag = {};
    }

    Endpoint& writer_;
    std::size_t size_;
    Window window_;
    std::array<Flag, depth> flags_{};
};

// Disturbs a stream in each direction at several stages. Their writes are too long for one packet.
void check_writes_survive(const std::function<void(VerbsPair&, const std::function<void()>&)>& body)
{
    VerbsPair pair;
    Flags to_b{pair.a, pair.b, B, 2 * SoftDevices::mtu};
    Flags to_a{pair.b, pair.a, A, 2 * SoftDevices::mtu};
    for (unsigned polls = 0; polls < (soaking() ? 24 : 3); ++polls) {
        const Note note{"polls before the disturbance", polls};
        to_b.make_direct();
        to_a.make_direct();
        const auto start_writes = [&] {
            to_b.raise();
            to_a.raise();
            for (unsigned left = polls % 8; left > 0; --left)
                poll_attached();
        };
        body(pair, start_writes);
        to_b.drain();
        to_a.drain();
    }
    check_stayed_on_verbs(pair.a);
    check_stayed_on_verbs(pair.b);
}

} // namespace

// Another process makes the cut, since a soft device does its work on the processor that posts it.
TEST(a_flag_that_its_target_has_cleared_is_not_set_again_when_the_adapter_goes_down)
{
    const SoftDevices devices{"net0"};
    for (int round = 0; round < (soaking() ? 10 : 1); ++round, devices.mend(0)) {
        const Note note{"round", round};
        Process cutter{[&](const Channel& parent) {
            parent.sleep_until_readable();
            sleep_ms(30);
            devices.cut(0);
        }};
        VerbsPair pair;
        Flags flags{pair.a, pair.b, B, 8};
        flags.raise();
        flags.drain();
        CHECK_GT(on_verbs(pair.a, Counter::direct_accesses), 2);

        flags.may_be_aborted = true;
        cutter.signal();
        wait_until([&] {
            flags.clear();
            flags.raise();
            return pair.b.counters().on(LinkKind::tcp, Counter::served) > 0;
        });
        flags.drain();
        cutter.join();

        flags.may_be_aborted = false;
        flags.raise();
        flags.drain();
    }
}

// Only the stripe on the first adapter can land.
TEST(a_long_write_that_its_target_has_begun_to_clear_does_not_land_again)
{
    const SoftDevices devices{"net0,net1"};
    const Setting timeout{"FI_WEFT_TIMEOUT", "6"};
    VerbsPair pair;
    pair.await_all_rails();
    const Window window{pair.b, B, zero_copy_sized};
    const Buffer flag = window.bytes().first(8);
    devices.cut(1);
    const Op& written = write(pair.a, window.at(), zero_copy_sized);
    unsigned sightings = 0;
    wait_until([&] {
        if (std::ranges::equal(flag, ByteView{written.buffer}.first(8))) {
            std::ranges::copy(blank(8), flag.begin());
            CHECK_EQ(++sightings, 1);
        }
        return written.done();
    });
    CHECK_CONTAINS(fails_with(FI_ECONNABORTED, written).text, "may have taken effect");
    check_blank(window.bytes().last(page_size));

    const Op& repeated = write(pair.a, window.at(), zero_copy_sized);
    succeeds(repeated);
    check_same(window.bytes(), repeated.buffer);
    window.check_guards();
}

TEST(writes_that_start_while_the_adapter_is_down_all_succeed_over_tcp)
{
    const SoftDevices devices{"net0"};
    VerbsPair pair;
    Flags flags{pair.a, pair.b, B, 8};
    devices.cut(0);
    settle(); // The kernel reports it from a work queue.
    flags.raise();
    flags.drain();
}

TEST(writes_in_both_directions_survive_the_close_of_a_region_that_is_still_accessed)
{
    use_verbs();
    check_writes_survive([](VerbsPair& pair, const auto& start_writes) {
        Window other{pair.b, B, 8};
        await_direct_access(pair.a, other.at());
        start_writes();
        other.close();
        const Op& late = read(pair.a, other.at(), 8);
        fails_with(FI_EKEYREJECTED, late);
    });
}

TEST(writes_in_both_directions_survive_the_close_of_a_region_that_is_being_sent)
{
    use_verbs();
    check_writes_survive([](VerbsPair& pair, const auto& start_writes) {
        constexpr std::size_t size = 64 * KiB; // Lent at once.
        Window other{pair.b, B, size};
        other.fill(1);
        await_direct_access(pair.a, other.at());
        const Op& receive = pair.a.receive(size, untagged);
        Op& send = pair.b.outgoing(0);
        post([&] { return fi_send(pair.b.ep(), other.bytes().data(), size, nullptr, A, &send); });
        start_writes();
        other.close();
        check_received(receive, size, 1);
        succeeds(send);
    });
}

TEST(long_writes_survive_the_close_of_a_region_that_is_still_accessed)
{
    use_verbs();
    for (unsigned polls = 0; polls < 3; ++polls) {
        const Note note{"polls before the close", polls};
        VerbsPair pair;
        const Window window{pair.a, A, zero_copy_sized};
        Window other{pair.b, B, 8};
        await_direct_access(pair.a, other.at());
        const Op& written = write(pair.b, window.at(), zero_copy_sized);
        for (unsigned left = polls; left > 0; --left)
            poll_attached();
        other.close();
        fails_with(FI_EKEYREJECTED, read(pair.a, other.at(), 8));
        succeeds(written);
        check_same(window.bytes(), written.buffer);
    }
}

// The engine serves these writes, as it does the first to any region.
TEST(long_writes_survive_the_close_of_a_region_whose_reply_is_being_fetched)
{
    use_verbs();
    for (int round = 0; round < 3; ++round) {
        VerbsPair pair;
        const Window at_a{pair.a, A, zero_copy_sized};
        const Window at_b{pair.b, B, zero_copy_sized};
        Op& to_a = pair.b.outgoing(zero_copy_sized);
        Op& to_b = pair.a.outgoing(zero_copy_sized);
        Window other{pair.b, B, zero_copy_sized};
        other.fill(1);
        const Op& fetched = read(pair.a, other.at(), zero_copy_sized);
        pair.a.detach();
        wait_until([&] { return on_verbs(pair.b, Counter::registrations) > 0; });
        other.close();
        start_write(pair.a, to_b, at_b.at());
        start_write(pair.b, to_a, at_a.at());
        pair.a.attach();
        succeeds(to_a);
        succeeds(to_b);
        check_same(at_a.bytes(), to_a.buffer);
        check_same(at_b.bytes(), to_b.buffer);
        if (finishes(fetched).err != FI_ECANCELED) { // by the close
            succeeds(fetched);
            check_pattern(fetched.buffer, 1);
        }
    }
}

TEST(a_close_that_cancels_a_shared_receive_still_delivers_a_long_write)
{
    use_verbs();
    const auto domain = std::make_shared<const Domain>(with_rma);
    const Owned<fid_ep> srx = domain->open_srx();
    Endpoint a{domain, {.srx = srx.get()}};
    Endpoint b{with_rma};
    introduce({&a, &b});
    const Window window{b, B, zero_copy_sized};
    Op& written = a.outgoing(zero_copy_sized);
    const Op& receive = a.receive(32 * MiB); // Many RDMA reads.
    b.send(A, receive.buffer.size());
    await_first_bytes(receive.buffer);
    b.detach(); // Its background thread does the work.
    start_write(a, written, window.at());
    a.close();
    b.attach();
    CHECK_EQ(on_verbs(b, Counter::reconnects), 0);
    wait_until([&] { return std::ranges::equal(window.bytes(), written.buffer); });
}

TEST(a_long_write_survives_the_close_of_a_region_around_its_own_buffer)
{
    use_verbs();
    VerbsPair pair;
    const Window window{pair.b, B, zero_copy_sized};
    Window source{pair.a, A, zero_copy_sized};
    source.fill(1);
    await_direct_access(pair.b, source.at());
    const Place to = window.at();
    Op& written = pair.a.outgoing(0);
    post([&] {
        return fi_write(pair.a.ep(), source.bytes().data(), zero_copy_sized, nullptr, to.peer,
                        to.address, to.key, &written);
    });
    source.close();
    succeeds(written);
    check_pattern(window.bytes(), 1);
    CHECK_EQ(on_verbs(pair.a, Counter::reconnects), 0);
}

} // namespace weft::test
