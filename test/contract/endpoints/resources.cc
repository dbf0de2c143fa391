// What listeners, connections and datagram endpoints hold, over time and across a fork.
#include "fixture.h"

#include "support/usage.h"

#include <sys/resource.h>

namespace weft::test {
namespace {

struct Holdings {
    std::size_t descriptors = open_descriptors().size();
    std::size_t threads = thread_count();

    void await_return(Where where = {}) const
    {
        const Note note{"descriptors before", descriptors};
        const Note threads_note{"threads before", threads};
        wait_until([&] { return open_descriptors().size() <= descriptors; }, where);
        wait_until([&] { return thread_count() <= threads; }, where);
    }
};

// The round chooses among the ways in which a call can end.
void come_and_go(const Listener& listener, const SharedDomain& domain, std::size_t round)
{
    const Note note{"round", round};
    Side caller{domain};
    if (round % 5 < 2) {
        caller.connect(listener.name);
        const Event request = listener.next_request();
        if (round % 5 == 0)
            caller.close();
        CHECK_EQ(fi_reject(listener.pep(), request.info->handle, nullptr, 0), 0);
        if (round % 5 == 1)
            caller.expect_error(FI_ECONNREFUSED);
        return;
    }
    const auto acceptor = listener.admit(caller);
    exchange(caller, *acceptor);
    if (round % 5 == 2)
        CHECK_EQ(fi_shutdown(caller.ep(), 0), 0);
    else
        (round % 5 == 3 ? caller : *acceptor).close();
    (round % 5 == 4 ? caller : *acceptor).expect(FI_SHUTDOWN);
}

} // namespace

TEST_ON_EACH_LINK(connections_come_and_go_and_leave_nothing_behind)
{
    const Listener listener;
    const SharedDomain domain = domain_for(FI_EP_MSG);
    const auto run = [&](std::size_t rounds) {
        for (std::size_t round = 0; round < rounds; ++round)
            come_and_go(listener, domain, round);
    };
    run(10);
    settle();
    const Holdings level;
    const std::int64_t heap = allocated_bytes();
    const std::int64_t mappings = mapping_count();

    const std::int64_t rounds = soaking() ? 5000 : 100;
    run(rounds);
    level.await_return();
    if (memory_is_measurable()) {
        report("heap growth for each call", double(allocated_bytes() - heap) / double(rounds), "B");
        CHECK_LT(allocated_bytes() - heap, 64 * KiB);
        CHECK_LT(mapping_count() - mappings, 20); // The C library keeps some stacks and arenas.
    }
}

TEST(a_receive_queue_keeps_nothing_of_endpoints_that_had_their_own_transmit_queues)
{
    if (!memory_is_measurable())
        return;
    const SharedDomain domain = domain_for(FI_EP_MSG, {.threading = FI_THREAD_SAFE});
    const Events events{*domain};
    const Owned<fid_cq> receives = domain->open_cq();
    const auto run = [&](int rounds) {
        for (int round = 0; round < rounds; ++round) {
            const Owned<fid_cq> sends = domain->open_cq();
            const Owned<fid_ep> endpoint = domain->open_endpoint();
            CHECK_EQ(fi_ep_bind(endpoint.get(), &events.eq()->fid, 0), 0);
            CHECK_EQ(fi_ep_bind(endpoint.get(), &sends->fid, FI_TRANSMIT), 0);
            CHECK_EQ(fi_ep_bind(endpoint.get(), &receives->fid, FI_RECV), 0);
            CHECK_EQ(fi_enable(endpoint.get()), 0);
        }
    };
    run(100);
    const std::int64_t heap = allocated_bytes();
    run(1000);
    CHECK_LT(allocated_bytes() - heap, 64 * KiB);
}

TEST_ON_EACH_LINK(a_crowd_that_calls_at_once_is_connected_pair_by_pair)
{
    const std::size_t count = soaking() ? 200 : 24;
    rlimit limit{};
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    const Listener listener;
    const SharedDomain domain = domain_for(FI_EP_MSG);
    come_and_go(listener, domain, 2); // What is opened once is open from here on.
    const Holdings before;
    {
        std::deque<Side> callers;
        std::deque<Side> acceptors;
        for (std::size_t number = 0; number < count; ++number)
            callers.emplace_back(domain);
        for (std::size_t number = 0; number < count; ++number)
            callers[number].connect(listener.name, std::array{static_cast<std::uint8_t>(number)});

        std::vector<Side*> acceptor_of(count);
        for (std::size_t i = 0; i < count; ++i) {
            const Event request = listener.next_request();
            Side& acceptor = acceptors.emplace_back(listener.domain, Setup{request.info.get()});
            acceptor.accept(request.data);
            CHECK(std::exchange(acceptor_of.at(request.data.at(0)), &acceptor) == nullptr);
        }
        for (std::size_t number = 0; number < count; ++number) {
            CHECK_EQ(callers[number].expect(FI_CONNECTED).data.at(0), number);
            acceptor_of[number]->expect(FI_CONNECTED);
            exchange(callers[number], *acceptor_of[number]);
        }
        const Holdings now;
        const double ends = 2.0 * double(count);
        report("descriptors for each end", double(now.descriptors - before.descriptors) / ends, "");
        report("threads for each end", double(now.threads - before.threads) / ends, "");
    }
    before.await_return();
}

TEST(listeners_and_datagram_endpoints_leave_nothing_behind)
{
    const auto use_both = [] {
        Duo datagrams{FI_EP_DGRAM, {.wait_obj = FI_WAIT_FD}};
        exchange(datagrams.a, datagrams.b);
        datagrams.a.receive(8);
        datagrams.a.send(8);
        const Listener listener;
        const BareSocket silent{port_of(listener.name)};
        const Side caller{listener.domain};
        caller.connect(listener.name);
        listener.next_request(); // Never answered.
    };
    use_both();
    const Holdings level;
    for (int round = 0; round < 10; ++round)
        use_both();
    level.await_return();
}

TEST_ON_EACH_LINK(a_forked_child_has_no_use_of_the_new_handles_and_harms_none)
{
    const std::size_t sockets_before = open_descriptors("socket:").size();
    Duo connected{FI_EP_MSG};
    Duo datagrams{FI_EP_DGRAM};
    const Listener listener;
    const Domain& domain = *listener.domain;
    Side caller{listener.domain};
    Side unused{listener.domain};
    caller.connect(listener.name);
    const Event request = listener.next_request();
    const Owned<fid_ep> srx = domain.open_srx();
    const Owned<fid_stx> stx = domain.open_stx();

    const auto use_handles = [&](const Channel&) {
        CHECK_EQ(open_descriptors("socket:").size(), sockets_before + 1); // And the channel.
        fid_pep* pep = listener.pep();
        fid_pep* new_pep = nullptr;
        fid_ep* new_ep = nullptr;
        Name name = listener.name;
        std::size_t length = name.size();
        std::size_t value = 0;
        int backlog = 1;
        const auto results = std::to_array<ssize_t>({
            fi_passive_ep(domain.fabric.get(), domain.info.get(), &new_pep, nullptr),
            fi_pep_bind(pep, &listener.events.eq()->fid, 0),
            fi_listen(pep),
            fi_control(&pep->fid, FI_BACKLOG, &backlog),
            fi_getname(&pep->fid, name.data(), &length),
            fi_setname(&pep->fid, name.data(), length),
            fi_getopt(&pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &value, &length),
            fi_reject(pep, request.info->handle, nullptr, 0),
            fi_endpoint(domain.domain.get(), request.info.get(), &new_ep, nullptr),
            fi_connect(unused.ep(), name.data(), nullptr, 0),
            fi_accept(unused.ep(), nullptr, 0),
            fi_getpeer(connected.a.ep(), name.data(), &length),
            fi_shutdown(connected.a.ep(), 0),
            connected.a.try_send(connected.a.outgoing(8)),
            connected.b.try_receive(connected.b.incoming(8)),
            datagrams.a.try_send(datagrams.a.outgoing(8)),
            datagrams.b.try_receive(datagrams.b.incoming(8)),
            fi_recv(srx.get(), &value, sizeof value, nullptr, FI_ADDR_UNSPEC, nullptr),
            fi_cancel(&srx->fid, &value),
        });
        for (std::size_t call = 0; call < results.size(); ++call) {
            const Note note{"call", call};
            CHECK_EQ(results[call], -FI_EOPBADSTATE);
        }
        for (fid* object : {request.info->handle, &pep->fid, &srx->fid, &stx->fid, &caller.id(),
                            &connected.a.id(), &connected.b.id(), &datagrams.b.id()})
            CHECK_EQ(fi_close(object), 0);

        Duo afresh{FI_EP_MSG};
        exchange(afresh.a, afresh.b);
    };
    Process{use_handles, Process::Ending::abrupt}.join();

    exchange(connected.a, connected.b, rendezvous_sized());
    exchange(datagrams.a, datagrams.b);
    connected.b.events.check_empty();
    Side acceptor{listener.domain, {.info = request.info.get()}};
    acceptor.accept();
    acceptor.expect(FI_CONNECTED);
    caller.expect(FI_CONNECTED);
    exchange(caller, acceptor);
    exchange(unused, *listener.admit(unused));
}

} // namespace weft::test
