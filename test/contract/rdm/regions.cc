// How regions are named, and what happens to an access that they do not allow.
#include "base/fi_compat.h"
#include "support/atomic_reference.h"
#include "support/window.h"

#include <rdma/fi_atomic.h>
#include <sys/mman.h>

#include <csignal>

namespace weft::test {

namespace {

Options with_mode(int mr_mode)
{
    return {.caps = one_sided_caps, .mr_mode = mr_mode};
}

void check_denied(const Op& op, int error, std::string_view cause, Where where = {})
{
    const Completion& entry = fails_with(error, op, where);
    CHECK_CONTAINS(entry.text, "peer 1");
    CHECK_CONTAINS(entry.text, cause);
}

void check_usable(Pair& pair)
{
    pair.check_round_trip();
    const Window window{pair.b, B, 64};
    const Op& written = write(pair.a, window.at(), 64);
    succeeds(written);
    check_pattern(window.bytes(), written.seed);
}

// Whose memory is gone for good once it has been unmapped, so that a late access crashes.
class Mapping {
public:
    explicit Mapping(std::size_t size, int protection = PROT_READ | PROT_WRITE)
        : piece{mmap(nullptr, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size}
    {
        CHECK_NE(piece.iov_base, MAP_FAILED);
    }
    Mapping(const Mapping&) = delete;
    Mapping& operator=(const Mapping&) = delete;
    ~Mapping() { munmap(piece.iov_base, piece.iov_len); }

    void forbid() const { CHECK_EQ(mprotect(piece.iov_base, piece.iov_len, PROT_NONE), 0); }

    iovec piece;
};

} // namespace

TEST_ON_EACH_LINK(addresses_and_keys_are_as_hinted)
{
    skip_on_device("FI_MR_HMEM does not go with the modes from before libfabric 1.5");
    for (const int mode :
         {0, compat::mr_scalable, FI_MR_VIRT_ADDR, FI_MR_PROV_KEY, compat::mr_basic}) {
        const Note note{"mr_mode", mode};
        Pair pair{with_mode(mode)};
        const Window window{pair.b, B, 64};
        const bool is_virtual = mode & (FI_MR_VIRT_ADDR | compat::mr_basic);
        const auto address = reinterpret_cast<std::uintptr_t>(window.bytes().data());
        CHECK_EQ(window.at().address, is_virtual ? address : 0);
        CHECK_EQ(window.at().key >> 32 == 0xfedc'ba98,
                 !(mode & (FI_MR_PROV_KEY | compat::mr_basic)));

        const Op& written = write(pair.a, window.at(8), 56);
        succeeds(written);
        check_pattern(window.bytes().subspan(8), written.seed);
        const Place the_other_way{B, is_virtual ? 0 : address, window.at().key};
        check_denied(read(pair.a, the_other_way, 8), FI_EFAULT, "not within the region");
    }
}

TEST_PAIR(a_region_may_span_all_memory, .caps = one_sided_caps)
{
    const Owned<fid_mr> all = open_region(b.domain(), std::array{iovec{nullptr, UINTPTR_MAX}});
    Bytes memory = blank(100 * KiB);
    const Place place{B, reinterpret_cast<std::uintptr_t>(memory.data()), fi_mr_key(all.get())};
    const Op& written = write(a, place, memory.size());
    const Op& fetched = read(a, place, memory.size());
    succeeds(fetched);
    check_pattern(fetched.buffer, written.seed);
    check_pattern(memory, written.seed);
    check_denied(read(a, {B, UINTPTR_MAX - 3, place.key}, 8), FI_EFAULT, "not within");
}

TEST_PAIR(a_wrong_key_range_or_right_is_named_and_touches_nothing, .caps = one_sided_caps)
{
    for (const std::size_t size : {std::size_t{8}, 100 * KiB, 3 * MiB}) {
        const Note note{"size", size};
        const Window open{b, B, size};
        const Window read_only{b, B, size, FI_REMOTE_READ};
        const Window write_only{b, B, size, FI_REMOTE_WRITE};
        const Window local{b, B, size, FI_READ | FI_WRITE | FI_SEND | FI_RECV};
        const auto check_both = [&](Place place, int error, std::string_view cause) {
            check_denied(write(a, place, size), error, cause);
            const Op& fetched = read(a, place, size);
            check_denied(fetched, error, cause);
            check_blank(fetched.buffer);
        };

        check_both({B, 0, 0x1234}, FI_EKEYREJECTED, "key 0x0000000000001234: no open region");
        check_both({B, 0, open.at().key ^ 1ULL << 63}, FI_EKEYREJECTED, "no open region");
        check_both(local.at(), FI_EKEYREJECTED, "no open region");
        for (const std::uint64_t offset : {1UL, size, size + 1, ~0UL, -size, 1UL << 63})
            check_both(open.at(offset), FI_EFAULT, "not within the region");
        check_denied(write(a, read_only.at(), size), FI_EACCES, "FI_REMOTE_WRITE");
        check_denied(read(a, write_only.at(), size), FI_EACCES, "FI_REMOTE_READ");

        check_denied(fetch_add(a, {B, 0, 0x1234}), FI_EKEYREJECTED, "an atomic");
        check_denied(fetch_add(a, open.at(size)), FI_EFAULT, "not within the region");
        check_denied(fetch_add(a, read_only.at()), FI_EACCES, "FI_REMOTE_WRITE");
        check_denied(fetch_add(a, write_only.at()), FI_EACCES, "FI_REMOTE_READ");
        succeeds(fetch_add(a, read_only.at(), FI_ATOMIC_READ));

        for (const Window* window : {&open, &read_only, &write_only, &local}) {
            check_blank(window->bytes());
            window->check_guards();
        }
        check_usable(*this);
        a.forget_done();
    }
}

TEST_PAIR(a_misaligned_atomic_is_refused, .caps = one_sided_caps)
{
    const Window window{b, B, 64};
    for (const std::uint64_t offset : {1, 4, 7})
        check_denied(fetch_add(a, window.at(offset)), FI_EINVAL, "not aligned");

    // Here the offset is aligned, but the cell would lie in two pieces.
    std::uint8_t* start = window.bytes().data();
    const Owned<fid_mr> split =
        open_region(b.domain(), std::array{iovec{start, 4}, iovec{start + 8, 4}});
    check_denied(fetch_add(a, {B, 0, fi_mr_key(split.get())}), FI_EINVAL, "not aligned");
    check_blank(window.bytes());
    check_usable(*this);
}

TEST_PAIR(one_bad_range_denies_the_whole_list, .caps = one_sided_caps)
{
    const Window window{b, B, 64};
    Op& op = a.outgoing(24);
    const std::uint64_t key = window.at().key;
    const iovec local{op.data(), 24};
    const std::array<fi_rma_iov, 3> ranges{{{0, 8, key}, {60, 8, key}, {16, 8, key}}};
    const fi_msg_rma msg{&local, nullptr, 1, B, ranges.data(), ranges.size(), &op, 0};
    CHECK_EQ(fi_writemsg(a.ep(), &msg, FI_REMOTE_CQ_DATA), 0);
    check_denied(op, FI_EFAULT, "8 bytes at 0x000000000000003c");
    check_blank(window.bytes());
    check_usable(*this); // which would also trip over an entry for the data
}

TEST_PAIR(a_denied_inject_or_silent_write_still_gives_an_entry, .caps = one_sided_caps,
          .selective = true)
{
    const Window window{b, B, 8};
    check_denied(write(a, window.at(1), 8, {.silent = true}), FI_EFAULT, "a write");
    a.expect_unowned();
    constexpr unsigned count = 30'000; // More than may be under way.
    for (unsigned i = 0; i < count; ++i)
        post([&] { return fi_inject_write(a.ep(), &i, sizeof i, B, 0, 0x1234); });
    for (unsigned i = 0; i < count; ++i)
        CHECK_EQ(a.next_unowned().err, FI_EKEYREJECTED);
    CHECK_EQ(b.counters().total(Counter::denied), count + 1);
    check_usable(*this);
}

TEST_ON_EACH_LINK(an_endpoint_serves_only_the_directions_that_it_asked_for)
{
    Endpoint a{{.caps = one_sided_caps}};
    Endpoint b{{.caps = FI_MSG | FI_RMA | FI_ATOMIC | FI_REMOTE_READ}};
    introduce({&a, &b});
    const Window window{b, B, 8};
    succeeds(read(a, window.at(), 8));
    succeeds(fetch_add(a, window.at(), FI_ATOMIC_READ));
    check_denied(write(a, window.at(), 8), FI_EACCES, "capability");
    check_denied(fetch_add(a, window.at()), FI_EACCES, "capability");
    check_blank(window.bytes());
}

TEST_PAIR(a_closed_key_is_unknown_until_it_is_registered_again, .caps = one_sided_caps)
{
    Window old{b, B, 8};
    succeeds(read(a, old.at(), 8));
    old.close();
    check_denied(write(a, old.at(), 8), FI_EKEYREJECTED, "no open region");

    Bytes memory = blank(8);
    fid_mr* opened = nullptr;
    CHECK_EQ(fi_mr_reg(b.domain().domain.get(), memory.data(), 8, remote_rights, 0, old.at().key, 0,
                       &opened, nullptr),
             0);
    const Owned<fid_mr> region{opened};
    const Op& written = write(a, old.at(), 8);
    succeeds(written);
    check_pattern(memory, written.seed);
    check_blank(old.bytes());
}

// The initiator is stopped in mid-transfer, so that the close is sure to come first.
TEST_ON_EACH_LINK(closing_a_region_in_flight_ends_all_access_to_it)
{
    constexpr std::size_t size = 64 * MiB;
    const Setting needs_initiator{"FI_WEFT_SINGLE_COPY", "off"};
    const auto check_access = [](bool is_write) {
        const Note note{"is_write", is_write};
        Process initiator{[&](const Channel& parent) {
            Endpoint endpoint{{.caps = one_sided_caps}};
            const fi_addr_t peer = connect(endpoint, parent);
            const Place start = learn_window(peer, parent);
            Op& op = endpoint.incoming(size);
            std::fill(op.buffer.begin(), op.buffer.end(), 1);
            // A short write shows that the transfer has begun. It overtakes a read, but not a
            // write.
            if (!is_write)
                start_read(endpoint, op, start, {}, {});
            CHECK_EQ(fi_inject_write(endpoint.ep(), "\1", 1, peer, 0, start.key), 0);
            if (is_write && current_link().kind == LinkKind::verbs) {
                // The target's adapter would fetch a single piece by itself.
                const std::array halves{iovec{op.data(), size / 2},
                                        iovec{op.data() + size / 2, size / 2}};
                CHECK_EQ(
                    fi_writev(endpoint.ep(), halves.data(), nullptr, 2, peer, 0, start.key, &op),
                    0);
            } else if (is_write) {
                start_write(endpoint, op, start, {}, {});
            }
            raise(SIGSTOP);
            CHECK_CONTAINS(fails_with(FI_ECANCELED, op).text, "closed during the transfer");
            succeeds(endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE, .seed = 1}));
        }};
        Endpoint endpoint{{.caps = one_sided_caps}};
        connect(endpoint, initiator);
        const Mapping memory{size};
        Owned<fid_mr> region = open_region(endpoint.domain(), {&memory.piece, 1});
        announce({0, 0, fi_mr_key(region.get())}, initiator);
        initiator.await_stop();
        wait_until([&] { return *static_cast<volatile char*>(memory.piece.iov_base) == 1; });
        settle();

        region.reset();
        memory.forbid();
        initiator.resume();
        check_received(endpoint.receive(8), 8, 1);
        initiator.join();
    };
    for (const bool is_write : {true, false})
        run_afresh([&] { check_access(is_write); });
}

// Its last bytes are in the target's hands by then, and still in the region.
TEST_PAIR(a_read_that_is_nearly_done_outlives_its_region, .caps = one_sided_caps)
{
    // Except on TCP, a longer reply waits to be fetched. Together they are more than a ring or a
    // new queue pair takes.
    const LinkKind link = current_link().kind;
    const std::size_t count = link == LinkKind::shm ? 14 : link == LinkKind::verbs ? 16 : 1;
    const std::size_t size = link == LinkKind::verbs ? 32 * KiB : 896 * KiB / count;
    Window window{b, B, size};
    window.fill(1);
    const Window marker{b, B, 8};
    std::vector<const Op*> reads;
    while (reads.size() < count)
        reads.push_back(&read(a, window.at(), size));
    write(a, marker.at(), 8, {.data = 1});
    a.detach();
    b.next_unowned();
    window.close();
    window.fill(2);
    a.attach();
    for (const Op* fetched : reads) {
        succeeds(*fetched);
        check_pattern(fetched->buffer, 1);
    }
}

TEST_PAIR(read_only_memory_can_be_read_atomically_at_any_width_and_place, .caps = one_sided_caps)
{
    const Mapping memory{4 * KiB, PROT_READ};
    const Owned<fid_mr> region = open_region(b.domain(), {&memory.piece, 1}, FI_REMOTE_READ);
    for (const Datatype& type : datatypes()) {
        for (std::size_t offset = 0; offset < 64; offset += type.alignment) {
            Op& op = a.incoming(type.size);
            CHECK_EQ(fi_fetch_atomic(a.ep(), nullptr, 1, nullptr, op.data(), nullptr, B, offset,
                                     fi_mr_key(region.get()), type.code, FI_ATOMIC_READ, &op),
                     0);
            succeeds(op);
            check_same(op.buffer, Bytes(type.size, 0));
        }
    }
}

TEST_ON_EACH_LINK(a_region_serves_every_endpoint_of_its_domain_and_of_no_other)
{
    const auto domain = std::make_shared<const Domain>(
        Options{.caps = one_sided_caps, .threading = FI_THREAD_COMPLETION});
    Endpoint a{{.caps = one_sided_caps}};
    Endpoint b{domain};
    Endpoint c{domain};
    introduce({&a, &b, &c});
    Window window{b, B, 8};
    const std::uint64_t key = window.at().key;
    succeeds(read(a, {B, 0, key}, 8));
    succeeds(read(a, {C, 0, key}, 8));
    fails_with(FI_EKEYREJECTED, read(b, {A, 0, key}, 8));
    window.close();
    fails_with(FI_EKEYREJECTED, read(a, {B, 0, key}, 8));
    fails_with(FI_EKEYREJECTED, read(a, {C, 0, key}, 8));
}

} // namespace weft::test
