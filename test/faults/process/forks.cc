// A child after fork, and its parent.
#include "support/counting.h"
#include "support/sleeper.h"
#include "support/usage.h"

#include <dlfcn.h>
#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <thread>

namespace weft::test {

namespace {

constexpr Options every_object{.caps = one_sided_caps, .wait_obj = FI_WAIT_FD, .counted = FI_SEND};

// Two connected endpoints with every kind of object, and with large messages under way.
struct Busy : Pair {
    Busy() : Pair{every_object} { window.fill(1); }

    // In the order that they must be closed in, were they not stale.
    std::vector<fid*> handles() const
    {
        const Domain& domain = a.domain();
        return {&a.ep()->fid,      &window.mr()->fid,  &a.counter(FI_SEND)->fid,
                &a.send_cq()->fid, &a.av()->fid,       &domain.domain->fid,
                &eq->fid,          &domain.fabric->fid};
    }

    void check_unharmed()
    {
        check_delivered(under_way.send, under_way.receive);
        check_delivered(unmatched, b.receive(unmatched.size(), {.tag = 1}));
        const Op& fetched = read(b, window.at(), window.bytes().size());
        succeeds(fetched);
        check_pattern(fetched.buffer, 1);
        check_round_trip();
        CHECK_EQ(a.counters().total(Counter::failures) + b.counters().total(Counter::failures), 0);
    }

    const Owned<fid_eq> eq = a.domain().open_eq();
    const Window window{a, A, MiB};
    Op& unmatched = send_ahead(rendezvous_sized(), {.tag = 1});
    const Transfer under_way = start(Arrival::expected, 4 * MiB, 4 * MiB);
};

void in_child(const std::function<void()>& body, Where where = {})
{
    Process{[&](const Channel&) { body(); }, Process::Ending::abrupt}.join(where);
}

#define CHECK_STALE(call) CHECK_EQ(call, -FI_EOPBADSTATE)

void check_transfers_are_stale(fid_ep* ep, std::uint64_t key)
{
    std::uint64_t word = 0;
    CHECK_STALE(fi_send(ep, &word, 8, nullptr, B, nullptr));
    CHECK_STALE(fi_inject(ep, &word, 8, B));
    CHECK_STALE(fi_recv(ep, &word, 8, nullptr, B, nullptr));
    CHECK_STALE(fi_tsend(ep, &word, 8, nullptr, B, 0, nullptr));
    CHECK_STALE(fi_tinject(ep, &word, 8, B, 0));
    CHECK_STALE(fi_trecv(ep, &word, 8, nullptr, B, 0, 0, nullptr));
    CHECK_STALE(fi_write(ep, &word, 8, nullptr, A, 0, key, nullptr));
    CHECK_STALE(fi_inject_write(ep, &word, 8, A, 0, key));
    CHECK_STALE(fi_read(ep, &word, 8, nullptr, A, 0, key, nullptr));
    CHECK_STALE(fi_inject_atomic(ep, &word, 1, A, 0, key, FI_UINT64, FI_SUM));
    CHECK_STALE(fi_cancel(&ep->fid, &word));
    CHECK_STALE(fi_enable(ep));
    Name name(FI_NAME_MAX);
    std::size_t length = name.size();
    CHECK_STALE(fi_getname(&ep->fid, name.data(), &length));
    CHECK_STALE(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &word, &length));
}

void check_queues_are_stale(fid_cq* cq, fid_eq* eq, fid_cntr* counter)
{
    fi_cq_err_entry entry{};
    int fd = -1;
    CHECK_STALE(fi_cq_read(cq, &entry, 1));
    CHECK_STALE(fi_cq_sread(cq, &entry, 1, nullptr, -1));
    CHECK_STALE(fi_cq_readerr(cq, &entry, 0));
    CHECK_STALE(fi_cq_signal(cq));
    CHECK_STALE(fi_control(&cq->fid, FI_GETWAIT, &fd));

    std::uint32_t kind = 0;
    fi_eq_entry event{};
    CHECK_STALE(fi_eq_read(eq, &kind, &event, sizeof event, 0));
    CHECK_STALE(fi_eq_sread(eq, &kind, &event, sizeof event, -1, 0));
    CHECK_STALE(fi_eq_write(eq, FI_NOTIFY, &event, sizeof event, 0));

    CHECK_EQ(fi_cntr_read(counter), 0);
    CHECK_EQ(fi_cntr_readerr(counter), 0);
    CHECK_STALE(fi_cntr_add(counter, 1));
    CHECK_STALE(fi_cntr_set(counter, 1));
    CHECK_STALE(fi_cntr_wait(counter, 100, -1));
}

void check_owners_are_stale(const Endpoint& endpoint, fid_mr* region, const Name& name)
{
    fi_addr_t address = B;
    CHECK_STALE(fi_av_insert(endpoint.av(), name.data(), 1, &address, 0, nullptr));
    CHECK_STALE(fi_av_remove(endpoint.av(), &address, 1, 0));
    CHECK_STALE(fi_mr_bind(region, &endpoint.counter(FI_SEND)->fid, FI_REMOTE_WRITE));

    const Domain& old = endpoint.domain();
    fid_ep* ep = nullptr;
    fid_cq* cq = nullptr;
    fid_domain* domain = nullptr;
    fi_cq_attr attributes{};
    CHECK_STALE(fi_endpoint(old.domain.get(), old.info.get(), &ep, nullptr));
    CHECK_STALE(fi_cq_open(old.domain.get(), &attributes, &cq, nullptr));
    CHECK_STALE(
        fi_mr_reg(old.domain.get(), &address, 8, FI_REMOTE_READ, 0, 1, 0, &region, nullptr));
    CHECK_STALE(fi_domain(old.fabric.get(), old.info.get(), &domain, nullptr));
    CHECK_STALE(try_wait(old, endpoint.send_cq()->fid));
}

// The test's own views of the counters are read-only.
std::size_t writable_shared_mappings_of_weft()
{
    std::istringstream maps{contents_of("/proc/self/maps")};
    std::size_t count = 0;
    for (std::string line; std::getline(maps, line);)
        count += line.find(" rw-s ") != line.npos && line.find("weft") != line.npos ? 1 : 0;
    return count;
}

// Registered before main(), and so before weft's, which then runs after it.
std::function<void()>* in_early_handler = nullptr;
[[maybe_unused]] const int early_handler_added = pthread_atfork(nullptr, nullptr, [] {
    if (in_early_handler)
        (*std::exchange(in_early_handler, nullptr))();
});

} // namespace

TEST_ON_EACH_LINK(every_call_on_an_inherited_handle_is_refused_and_the_parent_is_unharmed)
{
    Busy busy;
    const Name name = busy.b.name();
    in_child([&] {
        check_transfers_are_stale(busy.a.ep(), busy.window.at().key);
        check_queues_are_stale(busy.a.send_cq(), busy.eq.get(), busy.a.counter(FI_SEND));
        check_owners_are_stale(busy.a, busy.window.mr(), name);
    });
    busy.check_unharmed();
}

TEST_ON_EACH_LINK(a_child_may_close_inherited_handles_in_any_order)
{
    Busy busy;
    Random random{1};
    for (int round = 0; round < 10; ++round) {
        std::vector<fid*> handles = busy.handles();
        if (round == 1)
            std::ranges::reverse(handles);
        for (std::size_t i = 0; round > 1 && i < handles.size(); ++i)
            std::swap(handles[i], handles[random.below(i + 1)]);
        in_child([&] {
            for (fid* handle : handles)
                CHECK_EQ(fi_close(handle), 0);
        });
    }
    busy.check_unharmed();
}

TEST_ON_EACH_LINK(a_child_has_all_the_users_memory_and_nothing_of_wefts)
{
    const std::size_t descriptors = open_descriptors().size();
    Busy busy;
    CHECK_GT(writable_shared_mappings_of_weft(), 0);
    in_child([&] {
        CHECK_EQ(open_descriptors().size(), descriptors + 1); // The channel to its parent.
        CHECK_EQ(writable_shared_mappings_of_weft(), 0);
        check_pattern(busy.window.bytes(), 1);
        busy.window.fill(2);
        for (Op* send : {&busy.unmatched, &busy.under_way.send}) {
            check_pattern(send->buffer, send->seed);
            send->scribble();
        }
        busy.under_way.receive.scribble();
    });
    busy.check_unharmed();
}

// The new objects get the descriptors' numbers and the addresses that the old ones had.
TEST_ON_EACH_LINK(a_child_starts_afresh_and_loses_nothing_by_closing_what_it_inherited)
{
    Busy busy;
    const auto talk = [](Endpoint& endpoint, fi_addr_t peer) {
        for_each_protocol([&](std::size_t size) {
            const Op& send = endpoint.send(peer, size, {.tag = 2, .seed = size});
            check_received(endpoint.receive(size, {.tag = 2}), size, size);
            succeeds(send);
        });
    };
    const auto start_afresh = [&](const Channel& parent) {
        Busy fresh;
        const fi_addr_t peer = connect(fresh.a, parent);
        for (fid* handle : busy.handles())
            CHECK_EQ(fi_close(handle), 0);
        talk(fresh.a, peer);
        in_child([&] { CHECK_STALE(fi_cq_signal(fresh.a.send_cq())); });
        fresh.check_unharmed();
    };
    Process child{start_afresh, Process::Ending::abrupt};
    talk(busy.a, connect(busy.a, child));
    child.join();
    busy.check_unharmed();
}

TEST_ON_EACH_LINK(an_earlier_fork_handler_may_close_what_was_inherited_and_start_afresh)
{
    if (sanitized())
        not_applicable("a sanitizer holds its own locks while fork handlers run");
    Busy busy;
    for (const bool closes_first : {false, true}) {
        const Note note{"closes first", closes_first};
        std::optional<Pair> fresh;
        std::function<void()> handler = [&] {
            detach_all();
            const int status = status_of([&] {
                for (fid* handle : closes_first ? busy.handles() : std::vector<fid*>{})
                    CHECK_EQ(fi_close(handle), 0);
                fresh.emplace().check_round_trip();
            });
            if (status != 0)
                _exit(status);
        };
        in_early_handler = &handler;
        in_child([&] {
            fresh.value().a.attach();
            fresh.value().b.attach();
            fresh.value().check_round_trip();
            CHECK_STALE(fi_cq_signal(busy.a.send_cq()));
            fresh.reset();
        });
        in_early_handler = nullptr;
    }
    busy.check_unharmed();
}

// It runs libfabric's destructor, and so weft's, without the threads that those would stop.
TEST_ON_EACH_LINK(a_child_may_leave_through_exit)
{
    Busy busy;
    Process{[](const Channel&) {}}.join();
    busy.check_unharmed();
}

TEST_ON_EACH_LINK(a_killed_ranks_death_is_noticed_though_its_child_lives_on)
{
    CHECK_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    Process victim{[](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        if (fork() == 0) { // Not a Process, which would die with its parent.
            detach_all();
            _exit(status_of([&] {
                parent.signal();
                parent.sleep_until_readable();
                parent.await();
                parent.signal();
            }));
        }
        poll_forever();
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, victim);
    victim.await();
    const std::array aimed{&endpoint.receive(8, {.source = peer}),
                           &endpoint.send(peer, rendezvous_sized())};
    victim.kill();
    const Stopwatch stopwatch;
    for (const Op* op : aimed)
        fails_with(FI_ECONNRESET, *op);
    CHECK_LT(stopwatch.elapsed().count(), 1.0);

    victim.signal();
    victim.await(); // From the orphan.
    int status = -1;
    CHECK_GT(wait(&status), 0);
    CHECK_EQ(status, 0);
}

// fi_getinfo looks through the loaded objects, under a lock that the C library leaves held.
TEST(a_child_can_call_fi_getinfo_though_another_thread_was_in_it)
{
    if (sanitized())
        not_applicable("a sanitizer's own locks stay held in such a child");
    const Info hints = hints_for({});
    CHECK(find_info(hints.get()) != nullptr);
    // The thread calls weft directly. libfabric takes a lock of its own for an instant, and a child
    // that is forked just then hangs with any provider.
    void* plugin = dlopen("libweft-fi.so", RTLD_NOW | RTLD_NOLOAD);
    CHECK(plugin != nullptr);
    const fi_provider* weft = reinterpret_cast<fi_provider* (*)()>(dlsym(plugin, "fi_prov_ini"))();
    const std::jthread asker{[&](const std::stop_token& stop) {
        for (fi_info* found = nullptr; !stop.stop_requested();
             fi_freeinfo(std::exchange(found, nullptr)))
            weft->getinfo(api_version, nullptr, nullptr, 0, hints.get(), &found);
    }};
    for (int round = 0; round < (soaking() ? 3000 : 300); ++round) {
        Process{[&](const Channel&) { CHECK(find_info(hints.get()) != nullptr); },
                Process::Ending::abrupt}
            .join();
    }
}

} // namespace weft::test
