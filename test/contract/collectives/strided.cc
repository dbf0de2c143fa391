// Messages and RMA through layouts, against a naive loop.
#include "members.h"

namespace weft::test {

namespace {

// Memory of a shape, and its layout.
struct Array : ShapedBytes {
    explicit Array(const Shape& shape) : ShapedBytes{shape}, layout{open_layout(shape)} {}

    Op& send(Endpoint& from, fi_addr_t to, std::uint64_t flags = FI_TAGGED)
    {
        Op& op = from.outgoing(0);
        const fi_weft_msg msg{start(), layout.get(), to, 0, 0, 77, &op};
        post([&] { return extension().send(from.ep(), &msg, flags); });
        return op;
    }

    ssize_t try_receive(const Endpoint& at, Op& op, std::uint64_t flags = FI_TAGGED)
    {
        const fi_weft_msg msg{start(), layout.get(), FI_ADDR_UNSPEC, 0, 0, 0, &op};
        return extension().recv(at.rx(), &msg, flags);
    }

    Op& receive(Endpoint& at, std::uint64_t flags = FI_TAGGED)
    {
        Op& op = at.incoming(0);
        CHECK_EQ(try_receive(at, op, flags), 0);
        return op;
    }

    Owned<fid_weft_layout> layout;
};

struct ExposedArray : Array {
    ExposedArray(const Endpoint& owner, const Shape& shape) : Array{shape}
    {
        const iovec piece{storage().data(), storage().size()};
        region = open_region(owner.domain(), {&piece, 1});
    }

    fi_weft_rma reached_from(Array& local, Op& op)
    {
        return {local.start(),
                local.layout.get(),
                B,
                static_cast<std::uint64_t>(start() - storage().data()),
                fi_mr_key(region.get()),
                layout.get(),
                0,
                &op};
    }

    Owned<fid_mr> region;
};

// With sizes for every way of travelling, that have many divisors.
void for_each_size_and_seed(const std::function<void(std::size_t size, Random& random)>& body)
{
    const std::array<std::size_t, 7> sizes{0, 24, 240, 5040, 55'440, 720'720, 2'162'160};
    for (std::uint64_t seed = 0; seed < (in_guest() ? 6 : soaking() ? 700 : 20); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        body(sizes[seed % sizes.size()], random);
    }
}

Shape transposed_matrix(std::size_t side)
{
    return {8, {{side, 8}, {side, static_cast<std::ptrdiff_t>(8 * side)}}};
}

} // namespace

TEST_PAIR(a_message_goes_from_any_layout_to_any_other)
{
    for_each_size_and_seed([&](std::size_t size, Random& random) {
        Array from{Shape::holding(size, random)};
        Array to{Shape::holding(size, random)};
        const Bytes payload = pattern(size, random.next());
        from.assign(payload);
        const std::uint64_t kind = random.below(2) == 0 ? FI_TAGGED : FI_MSG;
        const Op* send = nullptr;
        const Op* receive = nullptr;
        arrange(
            random.below(2) == 0 ? Arrival::expected : Arrival::unexpected, b,
            [&] { send = &from.send(a, B, kind | FI_REMOTE_CQ_DATA); },
            [&] { receive = &to.receive(b, kind); });
        from.layout.reset();
        to.layout.reset();

        const Completion& entry = succeeds(*receive);
        CHECK_EQ(entry.flags, FI_RECV | kind | FI_REMOTE_CQ_DATA);
        CHECK_EQ(entry.len, size);
        CHECK_EQ(entry.data, 77);
        to.check_holds(payload);
        succeeds(*send);
    });
}

TEST_PAIR(layouts_mix_with_plain_buffers_and_with_every_end_of_a_receive)
{
    constexpr std::size_t size = 100 * 100 * 8;
    Array matrix{transposed_matrix(100)};
    const Op& whole = a.send(B, size);
    succeeds(matrix.receive(b));
    matrix.check_holds(whole.buffer);
    matrix.send(b, A);
    check_received(a.receive(size), whole);
    matrix.send(b, B);
    check_received(b.receive(size), whole);

    const Op& too_long = a.send(B, size + 5);
    CHECK_EQ(fails_with(FI_ETRUNC, matrix.receive(b)).olen, 5);
    matrix.check_holds(ByteView{too_long.buffer}.first(size));

    Op& cancelled = matrix.receive(b);
    CHECK_EQ(fi_cancel(&b.rx()->fid, &cancelled), 0);
    fails_with(FI_ECANCELED, cancelled);

    const Op& claimed = send_ahead(size);
    Op& claim = b.receive(0, {.flags = FI_PEEK | FI_CLAIM});
    succeeds(claim);
    claim.reuse(0);
    CHECK_EQ(matrix.try_receive(b, claim, FI_TAGGED | FI_CLAIM), 0);
    succeeds(claim);
    matrix.check_holds(claimed.buffer);

    matrix.receive(b); // Closing frees what this holds.
    b.close();
}

TEST_PAIR(rma_goes_from_any_layout_to_any_other, .caps = one_sided_caps)
{
    for_each_size_and_seed([&](std::size_t size, Random& random) {
        Array from{Shape::holding(size, random)};
        Array back{Shape::holding(size, random)};
        ExposedArray remote{b, Shape::holding(size, random)};
        const Bytes payload = pattern(size, random.next());
        from.assign(payload);

        Op& written = a.outgoing(0);
        Op& fetched = a.outgoing(0);
        const fi_weft_rma there = remote.reached_from(from, written);
        const fi_weft_rma here = remote.reached_from(back, fetched);
        post([&] { return extension().write(a.ep(), &there, 0); });
        post([&] { return extension().read(a.ep(), &here, random.below(2) == 0 ? FI_FENCE : 0); });
        remote.layout.reset();
        CHECK_EQ(succeeds(written).flags, FI_RMA | FI_WRITE);
        CHECK_EQ(succeeds(fetched).flags, FI_RMA | FI_READ);
        remote.check_holds(payload);
        back.check_holds(payload);
    });
}

TEST_PAIR(either_side_of_an_rma_may_be_contiguous, .caps = one_sided_caps)
{
    constexpr std::size_t size = 100 * 100 * 8;
    Array local{transposed_matrix(100)};
    ExposedArray remote{b, transposed_matrix(100)};
    Op& written = a.outgoing(size);
    fi_weft_rma rma = remote.reached_from(local, written);
    rma.buf = written.data();
    rma.layout = nullptr;
    post([&] { return extension().write(a.ep(), &rma, 0); });
    succeeds(written);
    remote.check_holds(written.buffer);

    // Also once plain accesses go straight to the memory.
    for (int round = 0; round < 3; ++round) {
        succeeds(read(a, {B, 0, rma.key}, size));
        Op& fetched = a.outgoing(0);
        rma = remote.reached_from(local, fetched);
        rma.remote_layout = nullptr;
        post([&] { return extension().read(a.ep(), &rma, 0); });
        succeeds(fetched);
        check_same(local.storage(), written.buffer); // transposed twice
    }
}

TEST_PAIR(a_remote_layout_touches_nothing_unless_it_is_all_within_one_piece, .caps = one_sided_caps)
{
    const Shape backwards{8, {{10, -16}}};
    Array local{backwards};
    local.assign(pattern(80, 1));
    ExposedArray remote{b, backwards};
    const auto error_at = [&](std::uint64_t address, std::uint64_t key) {
        Op& op = a.outgoing(0);
        fi_weft_rma rma = remote.reached_from(local, op);
        rma.remote_addr = address;
        rma.key = key;
        const ssize_t result = extension().write(a.ep(), &rma, 0);
        return result != 0 ? result : finishes(op).err;
    };
    CHECK_EQ(error_at(145, fi_mr_key(remote.region.get())), FI_EFAULT);
    CHECK_EQ(error_at(143, fi_mr_key(remote.region.get())), -FI_EOVERFLOW);

    const std::array<iovec, 2> halves{{{remote.storage().data(), 72}, {&remote.storage()[72], 80}}};
    const Owned<fid_mr> in_pieces = open_region(b.domain(), halves);
    CHECK_EQ(error_at(144, fi_mr_key(in_pieces.get())), FI_EINVAL);
    check_blank(remote.storage());
}

TEST_PAIR(a_region_can_close_under_a_strided_read, .caps = one_sided_caps)
{
    const Shape shape = transposed_matrix(in_guest() ? 300 : 1000);
    Array local{shape};
    std::optional<ExposedArray> remote{std::in_place, b, shape};
    remote->assign(pattern(shape.size(), 1));
    Op& op = a.outgoing(0);
    const fi_weft_rma rma = remote->reached_from(local, op);
    post([&] { return extension().read(a.ep(), &rma, 0); });
    wait_until([&] { return std::equal(local.start(), local.start() + 8, remote->start()); });
    remote.reset();
    if (finishes(op).err == 0)
        local.check_holds(pattern(shape.size(), 1));
    else
        fails_with(FI_ECANCELED, op);
    check_round_trip();
}

TEST(an_overlapping_layout_can_be_read_but_not_written)
{
    Pair pair{{.caps = one_sided_caps}};
    const Shape repeating{4, {{3, 0}, {2, 4}}};
    Array array{repeating};
    ExposedArray remote{pair.b, repeating};
    array.storage() = pattern(8, 1);
    array.send(pair.a, B);
    const Op& received = pair.b.receive(24);
    succeeds(received);
    check_same(received.buffer, array.packed());

    CHECK_EQ(array.try_receive(pair.b, pair.b.incoming(0)), -FI_EINVAL);
    const fi_weft_rma rma = remote.reached_from(array, pair.a.outgoing(0));
    CHECK_EQ(extension().write(pair.a.ep(), &rma, 0), -FI_EINVAL);
    CHECK_EQ(extension().read(pair.a.ep(), &rma, 0), -FI_EINVAL);
}

TEST(bad_layouts_and_bad_strided_calls_are_refused)
{
    fid_weft_layout* opened = nullptr;
    const std::vector<fi_weft_dim> many(FI_WEFT_MAX_DIMS + 1, {1, 1});
    const fi_weft_dim far{3, PTRDIFF_MAX};
    CHECK_EQ(extension().layout_open(0, nullptr, 0, &opened), -FI_EINVAL);
    CHECK_EQ(extension().layout_open(1, nullptr, 1, &opened), -FI_EINVAL);
    CHECK_EQ(extension().layout_open(1, many.data(), many.size(), &opened), -FI_EINVAL);
    CHECK_EQ(extension().layout_open(1, &far, 1, &opened), -FI_EOVERFLOW);

    Pair pair;
    Array matrix{transposed_matrix(30)};
    const fi_weft_msg good{matrix.start(), matrix.layout.get(), B, 0, 0, 0, nullptr};
    const auto result_of = [&](const std::function<void(fi_weft_msg&)>& spoil,
                               std::uint64_t flags = 0) {
        fi_weft_msg msg = good;
        spoil(msg);
        return extension().send(pair.a.ep(), &msg, flags);
    };
    CHECK_EQ(result_of([](auto& msg) { msg.layout = nullptr; }), -FI_EINVAL);
    CHECK_EQ(result_of([](auto& msg) { msg.buf = nullptr; }), -FI_EINVAL);
    CHECK_EQ(result_of([](auto& msg) { msg.buf = reinterpret_cast<void*>(UINTPTR_MAX - 100); }),
             -FI_EOVERFLOW);
    CHECK_EQ(result_of([](auto& msg) { msg.addr = 9; }), -FI_EINVAL);
    CHECK_EQ(result_of([](auto&) {}, FI_INJECT), -FI_EMSGSIZE);
    CHECK_EQ(result_of([](auto&) {}, FI_TRIGGER), -FI_EBADFLAGS);
    CHECK_EQ(extension().send(nullptr, &good, 0), -FI_EINVAL);
    CHECK_EQ(extension().send(pair.a.ep(), nullptr, 0), -FI_EINVAL);
    CHECK_EQ(extension().recv(pair.a.ep(), &good, FI_MULTI_RECV), -FI_EBADFLAGS);
    const fi_weft_rma rma{matrix.start(), matrix.layout.get(), B, 0, 0, nullptr, 0, nullptr};
    CHECK_EQ(extension().write(pair.a.ep(), &rma, 0), -FI_EOPNOTSUPP);
}

TEST_PAIR(a_silent_strided_send_that_crosses_a_goodbye_is_reported, .selective = true)
{
    Array matrix{transposed_matrix(2)};
    a.expect_unowned();
    b.close();
    const Op& op = matrix.send(a, B);
    wait_until([&] { return op.done() || a.unowned_count() > 0; });
    CHECK_EQ(op.done() ? finishes(op).err : a.next_unowned().err, FI_ESHUTDOWN);
}

} // namespace weft::test
