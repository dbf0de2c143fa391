// Several threads that sleep, and other threads that wake them. Meant for ThreadSanitizer.
#include "support/sleeper.h"
#include "threads.h"

#include <unistd.h>

namespace weft::test {

namespace {

constexpr std::size_t waiters = 3;
constexpr std::array sleeping_kinds{FI_WAIT_UNSPEC, FI_WAIT_FD};

std::size_t wait_rounds()
{
    return soaking() ? 500 : 15;
}

// A thread that has gone to sleep in its body by the time this is made.
class Asleep {
public:
    explicit Asleep(std::function<void()> body)
        : thread_{in_thread([this, body = std::move(body)] {
              id_ = gettid();
              body();
          })}
    {
        wait_until([this] { return id_ != 0; });
        try {
            await_sleep_of(id_);
        } catch (const std::exception&) {
            join(); // Its own failure says more than that it has gone.
            throw;
        }
    }

    bool has_woken() const
    {
        return thread_.wait_for(std::chrono::seconds{0}) == std::future_status::ready;
    }
    void join() { thread_.get(); }

private:
    std::atomic<pid_t> id_{0};
    std::future<void> thread_;
};

} // namespace

TEST_ON_EACH_LINK(what_another_thread_completes_wakes_a_sleeper)
{
    for_each_sleep([](Sleep way) {
        Sleeper self{way, FI_THREAD_SAFE};
        Endpoint& a = self.endpoint;
        Endpoint b;
        introduce({&a, &b});
        const auto check_wakes = [&](const Op& op, const std::function<void()>& cause) {
            detach_all();
            Asleep sleeper{[&] { self.await(op); }};
            cause();
            sleeper.join();
            a.attach();
            b.attach();
        };
        check_no_round_is_late(wait_rounds(), [&](std::size_t round) {
            send_ahead(b, a, A, 8, {.seed = round});
            Op& matched = a.incoming(8);
            check_wakes(matched, [&] { a.start_receive(matched); });
            check_received(matched, 8, round);

            Op& cancelled = a.receive(8);
            check_wakes(cancelled, [&] { CHECK_EQ(fi_cancel(&a.ep()->fid, &cancelled), 0); });
            fails_with(FI_ECANCELED, cancelled);

            const Op& from_self = a.receive(8);
            check_wakes(from_self, [&] { a.inject(A, 8, {.seed = round}); });
            check_received(from_self, 8, round);
        });
    });
}

// The sleeper is the only thread that drives the endpoint, but it slept before there was work.
TEST_ON_EACH_LINK(a_sleeper_carries_through_a_large_send_that_another_thread_starts)
{
    for_each_sleep([](Sleep way) {
        Sleeper a{way, FI_THREAD_SAFE};
        Sleeper b{way};
        introduce({&a.endpoint, &b.endpoint});
        detach_all();
        check_no_round_is_late(wait_rounds(), [&](std::size_t) {
            Op& send = a.endpoint.outgoing(rendezvous_sized());
            Asleep sleeper{[&] { a.await(send); }};
            a.endpoint.start_send(send, B);
            const Op& receive = b.await(b.endpoint.receive(send.size()));
            sleeper.join();
            check_delivered(send, receive);
        });
    });
}

TEST_ON_EACH_LINK(each_of_several_sleepers_on_one_queue_gets_an_entry)
{
    for (const fi_wait_obj wait_obj : sleeping_kinds) {
        Pair pair{{.threading = FI_THREAD_SAFE, .wait_obj = wait_obj}};
        detach_all();
        const auto take_one = [&] {
            fi_cq_tagged_entry entry{};
            CHECK_EQ(fi_cq_sread(pair.b.receive_cq(), &entry, 1, nullptr, patience_ms), 1);
            static_cast<Op*>(entry.op_context)->on_completion({});
        };
        check_no_round_is_late(wait_rounds(), [&](std::size_t round) {
            std::vector<const Op*> receives;
            std::deque<Asleep> sleepers;
            for (std::size_t i = 0; i < waiters; ++i) {
                receives.push_back(&pair.b.receive(8));
                sleepers.emplace_back(take_one);
            }
            // In turn, so that each sleeper that leaves must hand the watch on; or all at once.
            for (std::size_t i = 0; i < waiters; ++i) {
                pair.a.inject(B, 8, {.seed = i});
                pair.a.poll();
                if (round % 2 == 0)
                    succeeds(*receives[i]);
            }
            for (Asleep& sleeper : sleepers)
                sleeper.join();
            for (std::size_t i = 0; i < waiters; ++i)
                check_pattern(receives[i]->buffer, i);
        });
    }
}

// Whichever thread wakes first does the work for all, and must then wake the right one.
TEST_ON_EACH_LINK(sleepers_on_different_objects_of_one_endpoint_each_wake_for_their_own)
{
    for (const fi_threading model : {FI_THREAD_SAFE, FI_THREAD_COMPLETION}) {
        const Note note{"model", model};
        Pair pair{{.caps = one_sided_caps,
                   .threading = model,
                   .wait_obj = FI_WAIT_UNSPEC,
                   .separate_queues = true,
                   .counted = FI_REMOTE_WRITE}};
        Endpoint& a = pair.a;
        Endpoint& b = pair.b;
        const Window window{a, A, 8};
        a.detach();
        check_no_round_is_late(wait_rounds(), [&](std::size_t round) {
            const Op& send = a.send(B, 8, {.flags = FI_MATCH_COMPLETE});
            const Op& receive = a.receive(8);
            std::array<Asleep, 3> sleepers{
                Asleep{[&] { CHECK(a.take_entries(a.send_cq(), patience_ms)); }},
                Asleep{[&] { CHECK(a.take_entries(a.receive_cq(), patience_ms)); }}, Asleep{[&] {
                    CHECK_EQ(fi_cntr_wait(a.counter(FI_REMOTE_WRITE), round + 1, patience_ms), 0);
                }}};
            const std::array<std::function<void()>, 3> causes{
                [&] { check_received(b.receive(8), send); }, [&] { b.send(A, 8, {.seed = round}); },
                [&] { write(b, window.at(), 8, {.seed = round}); }};
            for (std::size_t turn = 0; turn < causes.size(); ++turn) {
                const std::size_t next = (round + turn) % causes.size();
                CHECK(!sleepers[next].has_woken());
                causes[next]();
                b.poll();
                sleepers[next].join();
            }
            succeeds(send);
            check_received(receive, 8, round);
            check_pattern(window.bytes(), round);
        });
    }
}

TEST(a_signal_wakes_every_sleeper_on_its_queue_and_no_later_one)
{
    for (const fi_wait_obj wait_obj : sleeping_kinds) {
        Endpoint endpoint{{.threading = FI_THREAD_SAFE, .wait_obj = wait_obj}};
        endpoint.detach();
        fid_cq* cq = endpoint.send_cq();
        check_no_round_is_late(wait_rounds(), [&](std::size_t) {
            std::deque<Asleep> sleepers;
            for (std::size_t i = 0; i < waiters; ++i)
                sleepers.emplace_back([&] { CHECK(!endpoint.take_entries(cq, patience_ms)); });
            sleep_ms(2); // One may have been asleep on a lock, on its way in.
            for (const Asleep& sleeper : sleepers)
                CHECK(!sleeper.has_woken());
            CHECK_EQ(fi_cq_signal(cq), 0);
            for (Asleep& sleeper : sleepers)
                sleeper.join();
        });
    }
}

TEST(a_signal_wakes_a_thread_that_sleeps_on_the_queues_descriptor)
{
    const Domain domain{{.threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_FD}};
    const auto cq = domain.open_cq();
    Asleep sleeper{[&] { sleep_on(domain, cq->fid); }};
    CHECK_EQ(fi_cq_signal(cq.get()), 0);
    sleeper.join();
}

TEST(adding_to_or_setting_a_counter_wakes_the_sleepers_whose_threshold_it_reaches)
{
    for (const fi_wait_obj wait_obj : sleeping_kinds) {
        const Domain domain{{.threading = FI_THREAD_SAFE, .wait_obj = wait_obj}};
        const auto counter = domain.open_counter();
        check_no_round_is_late(wait_rounds(), [&](std::size_t round) {
            CHECK_EQ(fi_cntr_set(counter.get(), 0), 0);
            std::deque<Asleep> sleepers;
            for (std::size_t i = 1; i <= waiters; ++i)
                sleepers.emplace_back(
                    [&, i] { CHECK_EQ(fi_cntr_wait(counter.get(), i, patience_ms), 0); });
            for (std::size_t i = 0; i < waiters; ++i) {
                CHECK(!sleepers[i].has_woken());
                CHECK_EQ(round % 2 == 0 ? fi_cntr_add(counter.get(), 1)
                                        : fi_cntr_set(counter.get(), i + 1),
                         0);
                sleepers[i].join();
            }
        });
    }
}

TEST(each_written_event_wakes_a_sleeper_on_its_queue)
{
    for (const fi_wait_obj wait_obj : sleeping_kinds) {
        const Domain domain{{.threading = FI_THREAD_SAFE, .wait_obj = wait_obj}};
        const auto eq = domain.open_eq();
        check_no_round_is_late(wait_rounds(), [&](std::size_t) {
            std::atomic<std::uint64_t> seen{0};
            std::deque<Asleep> sleepers;
            for (std::size_t i = 0; i < waiters; ++i) {
                sleepers.emplace_back([&] {
                    std::uint32_t event = 0;
                    fi_eq_entry entry{};
                    CHECK_EQ(fi_eq_sread(eq.get(), &event, &entry, sizeof entry, patience_ms, 0),
                             sizeof entry);
                    seen += entry.data;
                });
            }
            for (std::size_t i = 0; i < waiters; ++i) {
                const fi_eq_entry entry{&eq->fid, nullptr, 1U << i};
                CHECK_EQ(fi_eq_write(eq.get(), FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
            }
            for (Asleep& sleeper : sleepers)
                sleeper.join();
            CHECK_EQ(seen.load(), (1U << waiters) - 1);
        });
    }
}

} // namespace weft::test
