// Sleepers and what wakes them, between two processes.
#include "support/sleeper.h"
#include "support/usage.h"

#include <unistd.h>

#include <csignal>

namespace weft::test {

namespace {

using Side = std::function<void(Sleeper& self, fi_addr_t peer, const Channel& other)>;

// For each way to sleep, runs `own` here and `other` in a child, both connected.
void run_sleepers(const Side& own, const Side& other)
{
    for_each_sleep([&](Sleep way) {
        Process child{[&](const Channel& parent) {
            Sleeper sleeper{way};
            other(sleeper, connect(sleeper.endpoint, parent), parent);
        }};
        Sleeper sleeper{way};
        own(sleeper, connect(sleeper.endpoint, child), child);
        child.join();
    });
}

// Lands the next message anywhere from the peer's last poll to its deep sleep.
void dawdle(Random& random)
{
    const std::chrono::nanoseconds pause{random.below(std::uint64_t{1} << (8 + random.below(12)))};
    for (const Stopwatch stopwatch; stopwatch.elapsed() < pause;) {
    }
}

void check_ping_pong(std::size_t rounds, const std::vector<std::size_t>& sizes)
{
    const auto side = [&](bool serves) -> Side {
        return [&, serves](Sleeper& self, fi_addr_t peer, const Channel&) {
            Random random{serves ? 1U : 2U};
            check_no_round_is_late(rounds, [&](std::size_t round) {
                const std::size_t size = sizes[round % sizes.size()];
                const Op& receive = self.endpoint.receive(size);
                if (!serves)
                    self.await(receive);
                dawdle(random);
                succeeds(self.await(self.endpoint.send(peer, size, {.seed = round})));
                check_received(self.await(receive), size, round);
                self.endpoint.forget_done();
            });
        };
    };
    run_sleepers(side(true), side(false));
}

// Returns whether the inject was accepted.
bool try_inject(const Endpoint& endpoint, fi_addr_t peer, std::uint64_t seed)
{
    const ssize_t result =
        fi_inject(endpoint.ep(), pattern(inject_size, seed).data(), inject_size, peer);
    CHECK(result == 0 || result == -FI_EAGAIN);
    return result == 0;
}

// Returns how many were accepted. A refusal must follow fi_trywait, which may itself make room.
std::uint64_t inject_until_sleep_is_due(Endpoint& endpoint, fi_addr_t peer)
{
    std::uint64_t accepted = 0;
    for (bool may_sleep = false;;) {
        if (try_inject(endpoint, peer, accepted)) {
            ++accepted;
            may_sleep = false;
        } else if (may_sleep) {
            return accepted;
        } else {
            endpoint.poll();
            may_sleep = try_wait(endpoint.domain(), endpoint.send_cq()->fid) == 0;
        }
    }
}

// Takes as many injects as the parent says, until it says none, and answers each batch.
void take_injects(const Channel& parent)
{
    Sleeper self{Sleep::in_sread};
    const fi_addr_t peer = connect(self.endpoint, parent);
    parent.signal();
    while (const auto count = parent.read_value<std::uint64_t>()) {
        for (std::uint64_t seed = 0; seed < count; ++seed) {
            check_received(self.await(self.endpoint.receive(inject_size, untagged)), inject_size,
                           seed);
            self.endpoint.forget_done();
        }
        succeeds(self.await(self.endpoint.send(peer, 8, {.seed = count})));
    }
}

// A child that, when told to, waits for this process to sleep and then signals the target.
Process once_asleep(pid_t target, int signal)
{
    const auto act = [=](const Channel& parent) {
        parent.await();
        await_sleep_of(getppid());
        CHECK_EQ(kill(target, signal), 0);
    };
    return Process{act};
}

// Reads the queue directly, with a threshold, and completes the operations.
ssize_t read_with_threshold(Endpoint& endpoint, std::size_t count, std::size_t threshold,
                            int timeout_ms)
{
    std::vector<fi_cq_tagged_entry> entries(count);
    const ssize_t result = fi_cq_sread(endpoint.receive_cq(), entries.data(), count,
                                       reinterpret_cast<const void*>(threshold), timeout_ms);
    for (ssize_t i = 0; i < result; ++i) {
        Completion entry{};
        entry.len = entries[i].len;
        static_cast<Op*>(entries[i].op_context)->on_completion(entry);
    }
    return result;
}

} // namespace

TEST_ON_EACH_LINK(sleepers_miss_no_wake_up_in_a_ping_pong)
{
    check_ping_pong(soaking() ? 20'000 : 400, {8, inject_size, 8, eager_sized});
}

TEST_ON_EACH_LINK(sleepers_miss_no_wake_up_within_large_messages)
{
    check_ping_pong(soaking() ? 500 : 12, {current_link().eager_max, rendezvous_sized(), 2 * MiB});
}

TEST_ON_EACH_LINK(a_sleeping_target_serves_a_sleeping_initiator)
{
    constexpr std::array sizes{std::size_t{8}, eager_sized, 2 * MiB};
    const auto initiate = [&](Sleeper& self, fi_addr_t peer, const Channel& target) {
        const Place cell = learn_window(peer, target);
        const Place bytes{peer, cell.address + 8, cell.key};
        check_no_round_is_late(soaking() ? 600 : 18, [&](std::size_t round) {
            const std::size_t size = sizes[round % sizes.size()];
            const Op& written = write(self.endpoint, bytes, size, {.flags = FI_DELIVERY_COMPLETE});
            succeeds(self.await(written));
            const Op& fetched = read(self.endpoint, bytes, size);
            succeeds(self.await(fetched));
            check_pattern(fetched.buffer, written.seed);
            const Op& sum = fetch_add(self.endpoint, cell);
            succeeds(self.await(sum));
            CHECK_EQ(std::memcmp(sum.buffer.data(), &round, sizeof round), 0);
            self.endpoint.forget_done();
        });
        succeeds(self.await(self.endpoint.send(peer, 0)));
    };
    const auto serve = [&](Sleeper& self, fi_addr_t, const Channel& initiator) {
        const Window window{self.endpoint, 0, 8 + sizes.back()};
        std::memset(window.bytes().data(), 0, 8);
        announce(window.at(), initiator);
        succeeds(self.await(self.endpoint.receive(0)));
    };
    run_sleepers(initiate, serve);
}

TEST_ON_EACH_LINK(a_first_message_wakes_a_sleeper_that_had_no_peer)
{
    const std::size_t rounds = soaking() ? 100 : 8;
    for_each_sleep([&](Sleep way) {
        Process callers{[&](const Channel& parent) {
            const Name name = parent.read();
            for (std::uint64_t round = 0; round < rounds; ++round) {
                Sleeper caller{way};
                await_sleep_of(getppid());
                const Envelope envelope{.flags = FI_MATCH_COMPLETE, .seed = round};
                succeeds(
                    caller.await(caller.endpoint.send(caller.endpoint.insert(name), 8, envelope)));
            }
        }};
        Sleeper sleeper{way};
        callers.write(sleeper.endpoint.name());
        check_no_round_is_late(rounds, [&](std::size_t round) {
            check_received(sleeper.await(sleeper.endpoint.receive(8)), 8, round);
        });
        callers.join();
    });
}

TEST(a_sleeper_with_peers_on_both_links_wakes_for_each)
{
    constexpr std::size_t rounds = 100;
    const Setting all_links{"FI_WEFT_LINKS", nullptr};
    const auto echo = [](const char* link) {
        return [link](const Channel& parent) {
            const Setting only{"FI_WEFT_LINKS", link};
            Sleeper self{Sleep::in_sread};
            const fi_addr_t peer = connect(self.endpoint, parent);
            for (std::uint64_t round = 0; round < rounds; ++round) {
                check_received(self.await(self.endpoint.receive(8)), 8, round);
                await_sleep_of(getppid());
                self.endpoint.inject(peer, 8, {.seed = round});
            }
        };
    };
    for_each_sleep([&](Sleep way) {
        Process near{echo("shm")};
        Process far{echo("tcp")};
        Sleeper self{way};
        const std::array peers{connect(self.endpoint, near), connect(self.endpoint, far)};
        check_no_round_is_late(rounds, [&](std::size_t round) {
            for (const fi_addr_t peer : peers) {
                self.endpoint.inject(peer, 8, {.seed = round});
                CHECK_EQ(check_received(self.await(self.endpoint.receive(8)), 8, round).source,
                         peer);
            }
        });
        near.join();
        far.join();
        for (const LinkKind link : {LinkKind::shm, LinkKind::tcp})
            CHECK_EQ(self.endpoint.counters().on(link, Counter::peers), 1);
    });
}

TEST_ON_EACH_LINK(a_sleeping_sender_delivers_its_backlog_once_there_is_room)
{
    for_each_sleep([](Sleep way) {
        Process receiver{take_injects};
        Process waker = once_asleep(receiver.pid(), SIGCONT);
        Sleeper self{way};
        const fi_addr_t peer = connect(self.endpoint, receiver);
        receiver.await();
        receiver.stop();
        std::uint64_t accepted = 0;
        while (try_inject(self.endpoint, peer, accepted))
            ++accepted;

        receiver.write_value(accepted);
        waker.signal();
        check_received(self.await(self.endpoint.receive(8)), 8, accepted);
        waker.join();
        receiver.write_value(std::uint64_t{0});
        receiver.join();
    });
}

// An inject has no completion, so only the room itself can end this sender's sleep.
TEST_ON_EACH_LINK(room_wakes_a_refused_sender_that_sleeps_on_its_descriptor)
{
    Process receiver{take_injects};
    Sleeper self{Sleep::on_queue_descriptor};
    Endpoint& endpoint = self.endpoint;
    fid& cq = endpoint.send_cq()->fid;
    const fi_addr_t peer = connect(endpoint, receiver);
    receiver.await();

    for (std::size_t round = 0; round < (soaking() ? 50 : 3); ++round) {
        receiver.stop();
        const std::uint64_t accepted = inject_until_sleep_is_due(endpoint, peer);
        receiver.resume();
        CHECK(is_readable(wait_descriptor(cq), patience_ms));
        receiver.write_value(accepted);
        check_received(self.await(endpoint.receive(8)), 8, accepted);
    }
    receiver.write_value(std::uint64_t{0});
    receiver.join();
}

// The reads of the receive queue stand for those of another thread, which leave nothing on the
// links.
TEST_ON_EACH_LINK(room_wakes_a_refused_sender_although_another_queues_reader_makes_it)
{
    Process receiver{take_injects};
    Endpoint endpoint{
        {.threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_FD, .separate_queues = true}};
    fid& cq = endpoint.send_cq()->fid;
    const fi_addr_t peer = connect(endpoint, receiver);
    receiver.await();

    for (int round = 0; round < 3; ++round) {
        receiver.stop();
        const std::uint64_t accepted = inject_until_sleep_is_due(endpoint, peer);
        const Op& answer = endpoint.receive(8);
        receiver.resume();
        receiver.write_value(accepted);
        endpoint.detach();
        wait_until([&] {
            endpoint.poll(endpoint.receive_cq());
            return answer.done();
        });
        endpoint.poll(endpoint.receive_cq());
        CHECK(is_readable(wait_descriptor(cq), 0));
        endpoint.attach();
    }
    receiver.write_value(std::uint64_t{0});
    receiver.join();
}

// They resume in the opposite order to that in which they stalled.
TEST_ON_EACH_LINK(each_of_several_stalled_peers_gets_its_backlog_once_it_reads_again)
{
    const auto check_backlogs = [](bool sleeps) {
        std::array receivers{Process{take_injects}, Process{take_injects}, Process{take_injects}};
        Sleeper self{Sleep::in_sread};
        std::array<std::uint64_t, receivers.size()> accepted{};
        for (std::size_t i = 0; i < receivers.size(); ++i) {
            const fi_addr_t peer = connect(self.endpoint, receivers[i]);
            receivers[i].await();
            receivers[i].stop();
            accepted[i] = inject_until_sleep_is_due(self.endpoint, peer);
        }
        for (int polls = 0; polls < 2000; ++polls)
            self.endpoint.poll();
        for (std::size_t i = receivers.size(); i-- > 0;) {
            receivers[i].resume();
            receivers[i].write_value(accepted[i]);
            const Op& answer = self.endpoint.receive(8);
            check_received(sleeps ? self.await(answer) : answer, 8, accepted[i]);
            receivers[i].write_value(std::uint64_t{0});
            receivers[i].join();
        }
    };
    for (const bool sleeps : {false, true})
        run_afresh([&] { check_backlogs(sleeps); });
}

TEST_ON_EACH_LINK(a_peers_death_wakes_a_sleeper)
{
    for_each_sleep([](Sleep way) {
        const Process victim{[](const Channel& parent) {
            Endpoint endpoint;
            connect(endpoint, parent);
            sleep_forever();
        }};
        Process killer = once_asleep(victim.pid(), SIGKILL);
        Sleeper self{way};
        const Op& receive = self.endpoint.receive(8, {.source = connect(self.endpoint, victim)});
        const Stopwatch stopwatch;
        killer.signal();
        fails_with(FI_ECONNRESET, self.await(receive));
        CHECK_LT(stopwatch.elapsed().count(), 1.0);
        killer.join();
    });
}

TEST_ON_EACH_LINK(a_wait_with_a_threshold_goes_on_until_that_many_entries_have_come)
{
    constexpr std::uint64_t messages = 8;
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = meet(endpoint, parent);
        for (std::uint64_t seed = 0; seed < messages; ++seed) {
            await_sleep_of(getppid());
            succeeds(endpoint.send(peer, 8, {.flags = FI_MATCH_COMPLETE, .seed = seed}));
        }
    }};
    Endpoint endpoint{{.wait_obj = FI_WAIT_UNSPEC, .wait_cond = FI_CQ_COND_THRESHOLD}};
    meet(endpoint, sender);
    std::vector<const Op*> receives;
    receives.reserve(messages);
    for (std::uint64_t seed = 0; seed < messages; ++seed)
        receives.push_back(&endpoint.receive(8));
    CHECK_EQ(read_with_threshold(endpoint, 3, 100, patience_ms), 3); // Capped at the count.
    CHECK_EQ(read_with_threshold(endpoint, 100, messages - 3, patience_ms), messages - 3);
    for (std::uint64_t seed = 0; seed < messages; ++seed)
        check_received(*receives[seed], 8, seed);
    sender.join();
}

TEST_PAIR(a_timeout_a_signal_or_an_error_ends_a_wait_short_of_its_threshold,
          .wait_obj = FI_WAIT_UNSPEC, .wait_cond = FI_CQ_COND_THRESHOLD)
{
    b.detach();
    const auto check_ends_with_one_entry = [&](int timeout_ms, const std::function<void()>& event) {
        const Transfer transfer = start(Arrival::expected, 8, 8, {.flags = FI_MATCH_COMPLETE});
        wait_until([&] { return fi_cq_read(b.receive_cq(), nullptr, 0), transfer.send.done(); });
        event();
        CHECK_EQ(read_with_threshold(b, 4, 4, timeout_ms), 1);
        check_delivered(transfer.send, transfer.receive);
    };
    const Stopwatch stopwatch;
    check_ends_with_one_entry(30, [] {});
    CHECK_GE(stopwatch.elapsed().count(), 0.030);
    check_ends_with_one_entry(-1, [&] { CHECK_EQ(fi_cq_signal(b.receive_cq()), 0); });
    check_ends_with_one_entry(-1, [&] { fi_cancel(&b.rx()->fid, &b.receive(8)); });
    CHECK_EQ(read_with_threshold(b, 4, 4, -1), -FI_EAVAIL);
}

} // namespace weft::test
