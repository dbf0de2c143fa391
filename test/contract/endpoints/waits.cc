// Sleeping on the queues and counters of connected and datagram endpoints.
#include "fixture.h"

#include "support/sleeper.h"

#include <unistd.h>

#include <future>

namespace weft::test {
namespace {

Options options_to_sleep(Sleep way)
{
    const bool in_a_call = way == Sleep::in_sread || way == Sleep::in_counter_wait;
    const bool on_the_queue = way == Sleep::in_sread || way == Sleep::on_queue_descriptor;
    return {.wait_obj = in_a_call ? FI_WAIT_UNSPEC : FI_WAIT_FD,
            .counted = on_the_queue ? 0 : FI_SEND | FI_RECV};
}

const Op& sleep_until_done(Side& side, Sleep way, const Op& op)
{
    while (!op.done()) {
        // The counter first: what completes once the queue has been found empty then changes it.
        fid_cntr* counter = side.counter();
        const std::uint64_t seen = counter != nullptr ? fi_cntr_read(counter) : 0;
        if (side.take_entry())
            continue;
        if (way == Sleep::in_sread) {
            CHECK(side.take_entry(patience_ms));
        } else if (way == Sleep::in_counter_wait && counter != nullptr) {
            const int result = fi_cntr_wait(counter, seen + 1, patience_ms);
            CHECK(result == 0 || result == -FI_EAVAIL);
        } else {
            sleep_on(side.domain(), counter != nullptr ? counter->fid : side.cq()->fid);
        }
    }
    return op;
}

Event sleep_until_event(const Domain& domain, const Events& events)
{
    const bool has_descriptor = domain.options.wait_obj == FI_WAIT_FD;
    std::optional<Event> event = has_descriptor ? events.take() : events.take(patience_ms);
    for (; has_descriptor && !event; event = events.take())
        sleep_on(domain, events.eq()->fid);
    if (!event)
        fail("fi_eq_sread gave nothing");
    return std::move(*event);
}

// Each side sends only once the other sleeps.
void check_sleepers_wake(fi_ep_type type, std::size_t largest)
{
    const std::size_t rounds = soaking() ? 3000 : 30;
    const std::array sizes{inject_sized, eager_sized, largest};
    for_each_sleep([&](Sleep way) {
        const auto play = [&](const Channel& other, pid_t others_pid, Role role) {
            const auto side = reach(other, role, type, options_to_sleep(way));
            other.signal();
            other.await();
            side->detach();
            check_no_round_is_late(rounds, [&](std::size_t round) {
                const std::size_t size = sizes[round % sizes.size()];
                const Op& receive = side->receive(size);
                if (role == Role::server)
                    sleep_until_done(*side, way, receive);
                await_sleep_of(others_pid);
                succeeds(sleep_until_done(*side, way, side->send(size, {.seed = round})));
                check_received(sleep_until_done(*side, way, receive), size, round);
            });
            other.signal();
            other.sleep_until_readable();
            other.await();
        };
        Process child{[&](const Channel& parent) { play(parent, getppid(), Role::server); }};
        play(child, child.pid(), Role::client);
        child.join();
    });
}

} // namespace

TEST_ON_EACH_LINK(a_message_on_a_connection_wakes_every_kind_of_sleeper)
{
    check_sleepers_wake(FI_EP_MSG, rendezvous_sized());
}

TEST(a_datagram_wakes_every_kind_of_sleeper)
{
    check_sleepers_wake(FI_EP_DGRAM, datagram_max);
}

TEST(a_wait_with_no_traffic_ends_at_its_timeout_or_a_signal)
{
    for (const fi_ep_type type : {FI_EP_MSG, FI_EP_DGRAM}) {
        const Note note{"type", type};
        Duo duo{type, {.wait_obj = FI_WAIT_FD, .counted = FI_RECV}};
        Side& side = duo.b;
        exchange(duo.a, side);
        const Op& receive = side.receive(8);
        CHECK(!side.take_entry(10));
        CHECK(!side.events.take(10));
        CHECK_EQ(fi_cntr_wait(side.counter(), 2, 10), -FI_ETIMEDOUT);
        CHECK_EQ(fi_cq_signal(side.cq()), 0);
        CHECK(!side.take_entry(-1));

        // Once all is quiet the descriptor must be too, or its application would spin.
        wait_until([&] {
            return try_wait(side.domain(), side.cq()->fid) == 0 &&
                   !is_readable(wait_descriptor(side.cq()->fid), 10);
        });
        check_delivered(duo.a.send(8), receive);
    }
}

TEST_ON_EACH_LINK(every_connection_event_wakes_a_sleeper_that_reads_no_completion_queue)
{
    for (const fi_wait_obj wait_obj : {FI_WAIT_UNSPEC, FI_WAIT_FD}) {
        const Note note{"wait_obj", wait_obj};
        Process child{[&](const Channel& parent) {
            const SharedDomain domain = domain_for(FI_EP_MSG, {.wait_obj = wait_obj});
            const Name listener = parent.read();
            for (const int error : {FI_ECONNREFUSED, 0}) {
                Side caller{domain};
                caller.detach();
                await_sleep_of(getppid());
                caller.connect(listener);
                CHECK_EQ(sleep_until_event(*domain, caller.events).error, error);
                if (error != 0)
                    continue;
                caller.send(inject_sized, {.seed = 1});
                parent.await();
                await_sleep_of(getppid());
                CHECK_EQ(fi_shutdown(caller.ep(), 0), 0);
                CHECK_EQ(sleep_until_event(*domain, caller.events).kind, FI_SHUTDOWN);
            }
        }};
        const Listener listener{domain_for(FI_EP_MSG, {.wait_obj = wait_obj})};
        const auto next_request = [&] {
            Event request = sleep_until_event(*listener.domain, listener.events);
            CHECK_EQ(request.kind, FI_CONNREQ);
            await_sleep_of(child.pid());
            return std::move(request.info);
        };
        child.write(listener.name);
        CHECK_EQ(fi_reject(listener.pep(), next_request()->handle, nullptr, 0), 0);

        Side acceptor{listener.domain, {.info = next_request().get()}};
        acceptor.accept();
        CHECK_EQ(sleep_until_event(acceptor.domain(), acceptor.events).kind, FI_CONNECTED);
        child.signal();
        CHECK_EQ(sleep_until_event(acceptor.domain(), acceptor.events).kind, FI_SHUTDOWN);
        check_received(acceptor.receive(inject_sized), inject_sized, 1);
        child.join();
    }
}

TEST_ON_EACH_LINK(the_end_of_a_connection_wakes_a_sleeper_that_reads_no_event_queue)
{
    for_each_sleep([](Sleep way) {
        const bool is_abrupt = way == Sleep::in_sread || way == Sleep::on_counter_descriptor;
        Process child{[&](const Channel& parent) {
            const auto side = reach(parent, Role::client, FI_EP_MSG);
            succeeds(side->send(8, {.seed = 1}));
            parent.await();
            await_sleep_of(getppid());
            if (is_abrupt)
                _exit(0);
        }};
        const auto side = reach(child, Role::server, FI_EP_MSG, options_to_sleep(way));
        check_received(side->receive(8), 8, 1);
        const Op& in_vain = side->receive(8);
        child.signal();
        fails_with(is_abrupt ? FI_ECONNRESET : FI_ESHUTDOWN, sleep_until_done(*side, way, in_vain));
        child.join();
    });
}

TEST_ON_EACH_LINK(shutdown_wakes_the_threads_that_sleep_on_its_own_queues)
{
    Duo duo{FI_EP_MSG, {.threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_UNSPEC}};
    exchange(duo.a, duo.b);
    const Op& posted = duo.a.receive(8);
    duo.a.detach();
    const auto asleep_in = [](auto wait) {
        std::promise<pid_t> thread;
        std::future<pid_t> started = thread.get_future();
        auto result = std::async(std::launch::async, [wait, thread = std::move(thread)]() mutable {
            thread.set_value(gettid());
            return wait();
        });
        await_sleep_of(started.get());
        return result;
    };
    auto entry = asleep_in([&] { return duo.a.take_entry(patience_ms); });
    auto event = asleep_in([&] { return sleep_until_event(duo.a.domain(), duo.a.events); });
    CHECK_EQ(fi_shutdown(duo.a.ep(), 0), 0);
    CHECK(entry.get());
    fails_with(FI_ECANCELED, posted);
    CHECK_EQ(event.get().kind, FI_SHUTDOWN);
}

} // namespace weft::test
