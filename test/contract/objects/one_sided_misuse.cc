// Registration, and RMA and atomic calls with bad arguments.
#include "support/window.h"

#include <rdma/fi_atomic.h>

namespace weft::test {

namespace {

struct Registration {
    int attempt(const Domain& domain) const
    {
        fid_mr* opened = nullptr;
        const int result = fi_mr_regattr(domain.domain.get(), &attr, flags, &opened);
        const Owned<fid_mr> region{result == 0 ? opened : nullptr};
        return result;
    }

    std::array<iovec, iov_limit + 1> pieces{};
    fi_mr_attr attr{.mr_iov = pieces.data(),
                    .iov_count = 1,
                    .access = remote_rights,
                    .offset = 0,
                    .requested_key = 1,
                    .context = nullptr,
                    .auth_key_size = 0,
                    .auth_key = nullptr,
                    .iface = FI_HMEM_SYSTEM,
                    .device = {}};
    std::uint64_t flags = 0;
};

// One read, one write and one atomic, all of which must be refused.
struct Accesses {
    void check(int error) const
    {
        const fi_msg_rma rma{local.data(),  nullptr,     local_count, peer,
                             ranges.data(), range_count, nullptr,     0};
        CHECK_EQ(fi_writemsg(ep, &rma, flags), error);
        CHECK_EQ(fi_readmsg(ep, &rma, flags), error);
        std::array<fi_ioc, iov_limit + 1> operands{};
        std::array<fi_rma_ioc, rma_iov_limit + 1> cells{};
        operands[0] = {local[0].iov_base, local[0].iov_len};
        cells[0] = {0, ranges[0].len, ranges[0].key};
        const fi_msg_atomic atomic{operands.data(), nullptr,  local_count, peer,    cells.data(),
                                   range_count,     FI_UINT8, FI_SUM,      nullptr, 0};
        CHECK_EQ(fi_atomicmsg(ep, &atomic, flags), error);
    }

    fid_ep* ep;
    fi_addr_t peer = B;
    std::uint64_t flags = 0;
    std::size_t local_count = 1;
    std::size_t range_count = 1;
    std::size_t range_size = 8;
    std::uint64_t buffer = 0;
    std::array<iovec, iov_limit + 1> local{{{&buffer, sizeof buffer}}};
    std::array<fi_rma_iov, rma_iov_limit + 1> ranges{{{0, range_size, 1}}};
};

} // namespace

TEST(a_bad_registration_is_refused)
{
    const Domain domain{{.caps = one_sided_caps}};
    const auto attempt = [&](auto change) {
        Registration registration;
        change(registration);
        return registration.attempt(domain);
    };
    constexpr std::uint64_t dmabuf = 1ULL << 40;
    CHECK_EQ(attempt([](Registration& r) { r.flags = FI_RMA_EVENT; }), 0);
    CHECK_EQ(attempt([](Registration& r) { r.flags = dmabuf; }), -FI_EBADFLAGS);
    CHECK_EQ(attempt([](Registration& r) { r.flags = FI_RMA_PMEM; }), -FI_EBADFLAGS);
    CHECK_EQ(attempt([](Registration& r) { r.attr.iov_count = iov_limit; }), 0);
    CHECK_EQ(attempt([](Registration& r) { r.attr.iov_count = iov_limit + 1; }), -FI_EINVAL);
    CHECK_EQ(attempt([](Registration& r) { r.attr.mr_iov = nullptr; }), -FI_EINVAL);
    CHECK_EQ(attempt([](Registration& r) { r.attr.offset = 1; }), -FI_EINVAL);
    CHECK_EQ(attempt([](Registration& r) { r.attr.auth_key_size = 1; }), -FI_EINVAL);
    CHECK_EQ(attempt([](Registration& r) { r.attr.requested_key = FI_KEY_NOTAVAIL; }),
             -FI_EKEYREJECTED);
    CHECK_EQ(attempt([](Registration& r) { r.pieces[0] = {&r, SIZE_MAX}; }), -FI_EINVAL);
}

TEST(a_key_is_taken_only_by_a_region_that_peers_can_reach)
{
    const Domain domain{{.caps = one_sided_caps}};
    const Owned<fid_mr> holder = open_region(domain, {});
    Registration again;
    again.attr.requested_key = fi_mr_key(holder.get());
    CHECK_EQ(again.attempt(domain), -FI_ENOKEY);
    again.attr.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
    CHECK_EQ(again.attempt(domain), 0);
    again.attr.access = FI_REMOTE_READ;
    CHECK_EQ(again.attempt(domain), -FI_ENOKEY); // Closing the local one has freed nothing.
    CHECK_EQ(fi_close(&domain.domain->fid), -FI_EBUSY);
}

TEST(a_region_answers_the_calls_that_other_modes_need)
{
    const Endpoint endpoint{{.caps = one_sided_caps, .mr_mode = FI_MR_VIRT_ADDR}};
    const Endpoint foreign;
    const Window window{endpoint, A, 8};
    CHECK_EQ(fi_mr_bind(window.mr(), &endpoint.ep()->fid, 0), 0);
    CHECK_EQ(fi_mr_bind(window.mr(), &foreign.ep()->fid, 0), -FI_EDOMAIN);
    CHECK_EQ(fi_mr_bind(window.mr(), &endpoint.av()->fid, 0), -FI_EINVAL);
    CHECK_EQ(fi_mr_enable(window.mr()), 0);
    CHECK_EQ(fi_mr_refresh(window.mr(), nullptr, 0, 0), 0);

    std::array<std::uint8_t, 8> raw{};
    std::size_t size = 0;
    std::uint64_t base = 0;
    std::uint64_t key = 0;
    CHECK_EQ(fi_mr_raw_attr(window.mr(), &base, raw.data(), &size, 0), -FI_ETOOSMALL);
    CHECK_EQ(fi_mr_raw_attr(window.mr(), &base, raw.data(), &size, 0), 0);
    CHECK_EQ(base, window.at().address);
    fid_domain* other = foreign.domain().domain.get();
    CHECK_EQ(fi_mr_map_raw(other, base, raw.data(), size, &key, 0), 0);
    CHECK_EQ(key, window.at().key);
    CHECK_EQ(fi_mr_unmap_key(other, key), 0);
}

TEST_PAIR(an_access_with_bad_arguments_is_refused_at_once, .caps = one_sided_caps)
{
    Accesses{.ep = a.ep(), .peer = 99}.check(-FI_EINVAL);
    Accesses{.ep = a.ep(), .local_count = iov_limit + 1}.check(-FI_EINVAL);
    for (const std::size_t count : {std::size_t{0}, rma_iov_limit + 1})
        Accesses{.ep = a.ep(), .range_count = count}.check(-FI_EINVAL);
    for (const std::size_t size : {7, 9})
        Accesses{.ep = a.ep(), .range_size = size}.check(-FI_EINVAL);
    Accesses{.ep = a.ep(), .range_size = SIZE_MAX}.check(-FI_EMSGSIZE);
    for (const std::uint64_t flag :
         {FI_PEEK, FI_MULTI_RECV, FI_COMMIT_COMPLETE, FI_TAGGED, 1ULL << 63})
        Accesses{.ep = a.ep(), .flags = flag}.check(-FI_EBADFLAGS);

    Bytes buffer(inject_size + 1);
    CHECK_EQ(fi_inject_write(a.ep(), buffer.data(), buffer.size(), B, 0, 1), -FI_EMSGSIZE);
    CHECK_EQ(fi_inject_atomic(a.ep(), buffer.data(), buffer.size(), B, 0, 1, FI_UINT8, FI_SUM),
             -FI_EMSGSIZE);
    CHECK_EQ(fi_inject_atomic(a.ep(), buffer.data(), 0, B, 0, 1, FI_UINT8, FI_SUM), -FI_EINVAL);
    CHECK_EQ(fi_fetch_atomic(a.ep(), buffer.data(), 1, nullptr, nullptr, nullptr, B, 0, 1, FI_UINT8,
                             FI_SUM, nullptr),
             -FI_EINVAL);
    CHECK_EQ(fi_writemsg(a.ep(), nullptr, 0), -FI_EINVAL);
    check_round_trip();
    CHECK_EQ(b.counters().total(Counter::served) + b.counters().total(Counter::denied), 0);
}

TEST(an_access_needs_an_enabled_endpoint_with_the_capability)
{
    const Domain domain{{.caps = one_sided_caps}};
    const Owned<fid_ep> fresh = domain.open_endpoint();
    Accesses{.ep = fresh.get()}.check(-FI_EOPBADSTATE);
    const Endpoint for_messages;
    Accesses{.ep = for_messages.ep()}.check(-FI_EOPNOTSUPP);
    const Endpoint only_a_target{{.caps = FI_RMA | FI_ATOMIC | remote_rights}};
    Accesses{.ep = only_a_target.ep()}.check(-FI_EOPNOTSUPP);
}

} // namespace weft::test
