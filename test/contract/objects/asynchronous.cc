// Insertions and registrations that complete on an event queue.
#include "base/fi_compat.h"
#include "support/window.h"

#include <algorithm>

namespace weft::test {

namespace {

// Returns the event's data.
std::uint64_t await_event(fid_eq* eq, std::uint32_t kind, const fid& object, const void* context)
{
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    CHECK_EQ(fi_eq_sread(eq, &event, &entry, sizeof entry, patience_ms, 0), sizeof entry);
    CHECK_EQ(event, kind);
    CHECK_EQ(entry.fid, &object);
    CHECK_EQ(entry.context, context);
    return entry.data;
}

ssize_t read_event(fid_eq* eq, int timeout_ms)
{
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    return fi_eq_sread(eq, &event, &entry, sizeof entry, timeout_ms, 0);
}

struct Inserter {
    int bind() const { return bind_vector(endpoint.av(), &eq->fid, 0); }

    std::uint64_t await_inserted(const void* context) const
    {
        return await_event(eq.get(), FI_AV_COMPLETE, endpoint.av()->fid, context);
    }

    // Returns the index of the address that failed.
    std::uint64_t await_failed(const void* context) const
    {
        CHECK_EQ(read_event(eq.get(), patience_ms), -FI_EAVAIL);
        fi_eq_err_entry error{};
        CHECK_EQ(fi_eq_readerr(eq.get(), &error, 0), sizeof error);
        CHECK_EQ(error.fid, &endpoint.av()->fid);
        CHECK_EQ(error.context, context);
        CHECK_GT(error.err, 0);
        return error.data;
    }

    std::shared_ptr<const Domain> domain =
        std::make_shared<const Domain>(Options{.av_flags = FI_EVENT});
    Owned<fid_eq> eq = domain->open_eq();
    Endpoint endpoint{domain};
};

struct DomainWithQueue : Domain {
    DomainWithQueue() : Domain{{.caps = one_sided_caps}} {}
    ~DomainWithQueue() { domain.reset(); } // Until then the queue is in use.

    Owned<fid_eq> eq = open_eq();
};

} // namespace

TEST(an_asynchronous_vector_needs_an_event_queue_and_holds_on_to_it)
{
    const Inserter inserter;
    fid_av* av = inserter.endpoint.av();
    CHECK_EQ(fi_av_insert(av, inserter.endpoint.name().data(), 1, nullptr, 0, nullptr), -FI_ENOEQ);
    CHECK_EQ(fi_av_insertsvc(av, "127.0.0.1", "1", nullptr, 0, nullptr), -FI_ENOEQ);
    CHECK_EQ(fi_av_insertsym(av, "127.0.0.1", 1, "1", 1, nullptr, 0, nullptr), -FI_ENOEQ);
    CHECK_EQ(inserter.bind(), 0);
    CHECK_EQ(fi_close(&inserter.eq->fid), -FI_EBUSY);
    CHECK_EQ(read_event(inserter.eq.get(), 0), -FI_EAGAIN);
}

TEST(asynchronous_insertions_report_each_bad_address_and_then_a_count_in_the_order_called)
{
    Inserter inserter;
    Endpoint& endpoint = inserter.endpoint;
    CHECK_EQ(inserter.bind(), 0);
    Endpoint peer;
    const Name good = peer.name();
    Bytes names(3 * good.size());
    std::ranges::copy(good, &names[good.size()]);

    // Each call's array of results is also its context.
    std::array<fi_addr_t, 6> range{};
    std::array<fi_addr_t, 3> listed{};
    fi_addr_t service = 0;
    fi_addr_t hopeless = 0;
    fid_av* av = endpoint.av();
    CHECK_EQ(fi_av_insertsym(av, "127.0.0.1", 2, "1", 3, range.data(), 0, &range), 0);
    CHECK_EQ(fi_av_insert(av, names.data(), 3, listed.data(), FI_MORE, &listed), 0);
    CHECK_EQ(fi_av_insertsvc(av, "127.0.0.1", "9", &service, 0, &service), 0);
    CHECK_EQ(fi_av_insert(av, names.data(), 1, &hopeless, 0, &hopeless), 0);
    std::ranges::fill(names, 0); // Only the results must stay.

    CHECK_EQ(inserter.await_inserted(&range), 6);
    CHECK(range == std::array<fi_addr_t, 6>{0, 1, 2, 3, 4, 5});
    CHECK_EQ(inserter.await_failed(&listed), 0);
    CHECK_EQ(inserter.await_failed(&listed), 2);
    CHECK_EQ(inserter.await_inserted(&listed), 1);
    CHECK(listed == std::array<fi_addr_t, 3>{FI_ADDR_NOTAVAIL, 6, FI_ADDR_NOTAVAIL});
    CHECK_EQ(inserter.await_inserted(&service), 1);
    CHECK_EQ(service, 7);
    CHECK_EQ(inserter.await_failed(&hopeless), 0);
    CHECK_EQ(inserter.await_inserted(&hopeless), 0);
    CHECK_EQ(hopeless, FI_ADDR_NOTAVAIL);
    CHECK_EQ(read_event(inserter.eq.get(), 0), -FI_EAGAIN);

    check_delivered(endpoint.send(6, 8), peer.receive(8));
    CHECK_EQ(
        check_delivered(peer.send(peer.insert(endpoint.name()), 8), endpoint.receive(8)).source, 6);
}

TEST(a_vector_that_is_closed_with_insertions_under_way_leaves_no_thread_to_write_their_results)
{
    constexpr std::size_t hosts = 1000;
    const Domain domain{{.av_flags = FI_EVENT}};
    const Owned<fid_eq> eq = domain.open_eq();
    const std::size_t threads = thread_count();
    Owned<fid_av> av = domain.open_av();
    CHECK_EQ(bind_vector(av.get(), &eq->fid, 0), 0);
    std::vector<fi_addr_t> results(hosts * 50);
    for (std::size_t first = 0; first < results.size(); first += hosts)
        CHECK_EQ(fi_av_insertsym(av.get(), "127.1.0.0", hosts, std::to_string(1 + first).c_str(), 1,
                                 &results[first], 0, nullptr),
                 0);
    av.reset();
    std::ranges::fill(results, 7);
    wait_until([&] { return thread_count() == threads; });
    CHECK_EQ(std::ranges::count(results, 7), results.size());
}

TEST(closing_a_vector_cuts_an_insertion_short)
{
    const Domain domain{{.av_flags = FI_EVENT}};
    const Owned<fid_eq> eq = domain.open_eq();
    Owned<fid_av> av = domain.open_av();
    CHECK_EQ(bind_vector(av.get(), &eq->fid, 0), 0);
    constexpr std::size_t hosts = 30'000; // With every port, more than memory would hold.
    CHECK_EQ(fi_av_insertsym(av.get(), "127.1.0.0", hosts, "1", 65'535, nullptr, 0, nullptr), 0);
    Name first(FI_NAME_MAX);
    std::size_t size = first.size();
    wait_until([&] { return fi_av_lookup(av.get(), 0, first.data(), &size) == 0; });
    av.reset();
    std::uint32_t event = 0;
    fi_eq_entry entry{};
    if (fi_eq_read(eq.get(), &event, &entry, sizeof entry, 0) != -FI_EAGAIN)
        CHECK_LT(entry.data, hosts * 65'535);
}

TEST_PAIR(registrations_complete_on_a_queue_that_is_bound_for_them, .caps = one_sided_caps)
{
    const auto domain = std::make_shared<const DomainWithQueue>();
    const Owned<fid_eq>& eq = domain->eq;
    CHECK_EQ(fi_domain_bind(domain->domain.get(), &eq->fid, compat::reg_mr), 0);
    Endpoint target{domain};
    admit(target);

    Bytes memory = blank(eager_sized);
    const auto open = [&](std::uint64_t key, fid_mr** region, void* context) {
        return fi_mr_reg(domain->domain.get(), memory.data(), memory.size(), remote_rights, 0, key,
                         0, region, context);
    };
    std::array<Owned<fid_mr>, 3> regions;
    for (std::uint64_t key = 0; key < regions.size(); ++key) {
        fid_mr* opened = nullptr;
        CHECK_EQ(open(key, &opened, &regions[key]), 0);
        regions[key].reset(opened);
    }
    fid_mr* refused = nullptr;
    CHECK_EQ(open(0, &refused, nullptr), -FI_ENOKEY);
    for (const Owned<fid_mr>& region : regions) {
        await_event(eq.get(), FI_MR_COMPLETE, region->fid, &region);
        const Op& written =
            write(a, {C, 0, fi_mr_key(region.get())}, eager_sized, {.flags = FI_DELIVERY_COMPLETE});
        succeeds(written);
        check_same(memory, written.buffer);
    }
    CHECK_EQ(read_event(eq.get(), 0), -FI_EAGAIN);
}

} // namespace weft::test
