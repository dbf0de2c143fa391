// An application with signal handlers of its own, which also starts other programs.
#include "support/sleeper.h"
#include "support/usage.h"

#include <dlfcn.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace weft::test {

namespace {

std::atomic<std::uint64_t> signals_caught{0};
std::atomic<std::uint64_t> caught_by_other_threads{0};

// Without SA_RESTART, so that every system call which can be interrupted is.
void catch_and_count(int signal)
{
    struct sigaction action {};
    action.sa_handler = [](int) {
        ++(gettid() == getpid() ? signals_caught : caught_by_other_threads);
    };
    CHECK_EQ(sigaction(signal, &action, nullptr), 0);
}

void start_millisecond_timer()
{
    catch_and_count(SIGALRM);
    const itimerval every_millisecond{{0, 1000}, {0, 1000}};
    CHECK_EQ(setitimer(ITIMER_REAL, &every_millisecond, nullptr), 0);
}

// What is done with each signal, and whether this thread blocks it. The plugin is loaded before any
// case runs, so its handlers are also looked for by address.
std::string signal_handling()
{
    sigset_t blocked;
    CHECK_EQ(pthread_sigmask(SIG_BLOCK, nullptr, &blocked), 0);
    std::string text;
    for (int signal = 1; signal < NSIG; ++signal) {
        struct sigaction action {};
        sigaction(signal, nullptr, &action);
        Dl_info owner{};
        if (dladdr(reinterpret_cast<void*>(action.sa_handler), &owner) != 0)
            CHECK_EQ(std::string_view{owner.dli_fname}.find("libweft-fi"), std::string_view::npos);
        text += std::to_string(reinterpret_cast<std::uintptr_t>(action.sa_handler));
        text += (action.sa_flags & SA_RESTART) != 0 ? "r" : "";
        text += sigismember(&blocked, signal) == 1 ? "b " : " ";
    }
    return text;
}

// system() goes through posix_spawn, which runs no fork handler.
int descriptors_after_exec()
{
    const int status = std::system("set -- /proc/self/fd/*; exit $#");
    CHECK(WIFEXITED(status));
    return WEXITSTATUS(status);
}

// Large messages both ways, with `meanwhile` called while each is under way.
void exchange_under_a_timer(Sleep way, const Channel& other, const std::function<void()>& meanwhile)
{
    Sleeper self{way};
    const fi_addr_t peer = connect(self.endpoint, other);
    for (std::uint64_t round = 0; round < (full_run() ? 100 : 2); ++round) {
        const Op& receive = self.endpoint.receive(4 * MiB);
        const Op& send = self.endpoint.send(peer, 4 * MiB, {.seed = round});
        self.endpoint.poll();
        meanwhile();
        check_received(self.await(receive), 4 * MiB, round);
        succeeds(self.await(send));
        self.endpoint.forget_done();
    }
}

} // namespace

TEST_ON_EACH_LINK(a_timer_signal_system_and_fork_disturb_no_transfer_and_nothing_survives_exec)
{
    start_millisecond_timer();
    const std::string handling = signal_handling();
    const int descriptors = descriptors_after_exec();
    for_each_sleep([&](Sleep way) {
        Process peer{[&](const Channel& parent) {
            start_millisecond_timer();
            exchange_under_a_timer(way, parent, [] {});
        }};
        exchange_under_a_timer(way, peer, [&] {
            Process child{[](const Channel&) {}, Process::Ending::abrupt};
            CHECK_EQ(descriptors_after_exec(), descriptors);
            child.join();
            CHECK_EQ(signal_handling(), handling);
        });
        peer.join();
    });
    CHECK_EQ(signal_handling(), handling);
    CHECK_GT(signals_caught.load(), 0);
    CHECK_EQ(caught_by_other_threads.load(), 0);
}

TEST(a_timer_signal_neither_ends_a_wait_nor_prolongs_it_for_ever)
{
    constexpr int timeout_ms = 30;
    start_millisecond_timer();
    const auto check_lasts = [](ssize_t expected, const std::function<ssize_t()>& wait) {
        const Stopwatch stopwatch;
        CHECK_EQ(wait(), expected);
        CHECK_GE(stopwatch.elapsed().count(), timeout_ms / 1000.0);
    };
    for (const fi_wait_obj wait_obj : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
        const Note note{"wait_obj", wait_obj};
        const Endpoint endpoint{{.wait_obj = wait_obj, .counted = FI_RECV}};
        const auto eq = endpoint.domain().open_eq();
        fi_cq_tagged_entry entry{};
        std::uint32_t event = 0;
        check_lasts(-FI_EAGAIN, [&] {
            return fi_cq_sread(endpoint.send_cq(), &entry, 1, nullptr, timeout_ms);
        });
        check_lasts(-FI_EAGAIN, [&] {
            return fi_eq_sread(eq.get(), &event, &entry, sizeof entry, timeout_ms, 0);
        });
        check_lasts(-FI_ETIMEDOUT,
                    [&] { return fi_cntr_wait(endpoint.counter(FI_RECV), 1, timeout_ms); });
    }
    CHECK_GT(signals_caught.load(), 0);
}

// The peer dies asleep, so that on shm too a send must write to a socket to wake it.
TEST_ON_EACH_LINK(sending_to_a_killed_peer_raises_no_sigpipe)
{
    Process victim{[](const Channel& parent) {
        Sleeper self{Sleep::in_sread};
        connect(self.endpoint, parent);
        self.await(self.endpoint.receive(8));
    }};
    catch_and_count(SIGPIPE);
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, victim);
    await_sleep_of(victim.pid());
    victim.kill();

    std::vector<const Op*> sends;
    for (int i = 0; i < 10; ++i) {
        sends.push_back(&endpoint.send(peer, 8, {.flags = FI_TRANSMIT_COMPLETE}));
        sleep_ms(1); // Each is a lone message, and written at once.
    }
    for (const Op* send : sends)
        fails_with(FI_ECONNRESET, *send);
    endpoint.close();
    CHECK_EQ(signals_caught + caught_by_other_threads, 0);
}

} // namespace weft::test
