// An application with signal handlers of its own, which also starts other programs.
#include "base/os/signals_blocked.h"
#include "support/sleeper.h"
#include "support/usage.h"

#include <dlfcn.h>
#include <rdma/fi_tagged.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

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
    for (std::uint64_t round = 0; round < (soaking() ? 100 : 2); ++round) {
        const Op& receive = self.endpoint.receive(4 * MiB);
        const Op& send = self.endpoint.send(peer, 4 * MiB, {.seed = round});
        self.endpoint.poll();
        meanwhile();
        check_received(self.await(receive), 4 * MiB, round);
        succeeds(self.await(send));
        self.endpoint.forget_done();
    }
}

using BlockingCall = std::function<ssize_t(int timeout_ms)>;

// With nothing to wait for, on each kind of wait object.
void for_each_blocking_read(const std::function<void(const BlockingCall& call)>& test)
{
    for (const fi_wait_obj wait_obj : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
        const Note note{"wait_obj", wait_obj};
        Endpoint endpoint{{.threading = FI_THREAD_SAFE, .wait_obj = wait_obj}};
        endpoint.detach();
        const auto eq = endpoint.domain().open_eq();
        const auto read_queue = [&](int timeout_ms) {
            fi_cq_tagged_entry entry{};
            return fi_cq_sread(endpoint.send_cq(), &entry, 1, nullptr, timeout_ms);
        };
        const auto read_event = [&](int timeout_ms) {
            fi_eq_entry entry{};
            std::uint32_t event = 0;
            return fi_eq_sread(eq.get(), &event, &entry, sizeof entry, timeout_ms, 0);
        };
        test(read_queue);
        test(read_event);
    }
}

// A thread that is asleep in the call by the time that it has been constructed.
class BlockedThread {
public:
    explicit BlockedThread(const BlockingCall& call)
        : thread_{[this, call] {
              id_ = gettid();
              result_ = call(2 * patience_ms);
              has_returned_ = true;
          }}
    {
        // It could also be asleep on a lock, on its way in.
        wait_until([&] {
            return id_ != 0 && contents_of("/proc/self/task/" + std::to_string(id_) + "/syscall")
                                   .starts_with(std::to_string(SYS_ppoll) + " ");
        });
    }

    void signal() { CHECK_EQ(pthread_kill(thread_.native_handle(), SIGUSR1), 0); }
    bool has_returned() const { return has_returned_; }
    ssize_t result() const { return result_; }

    ssize_t interrupt()
    {
        signal();
        wait_until([&] { return has_returned(); });
        return result();
    }

private:
    std::atomic<pid_t> id_{0};
    std::atomic<ssize_t> result_{0};
    std::atomic<bool> has_returned_{false};
    std::jthread thread_;
};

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

TEST(one_signal_ends_the_wait_of_its_own_thread_and_no_other)
{
    catch_and_count(SIGUSR1);
    for_each_blocking_read([](const BlockingCall& call) {
        // One of these sleeps on the descriptor, and the others behind it.
        std::array threads{BlockedThread{call}, BlockedThread{call}, BlockedThread{call}};
        for (const std::size_t index : {1, 0, 2}) {
            CHECK(!threads[index].has_returned());
            CHECK_EQ(threads[index].interrupt(), -FI_EAGAIN);
        }
    });
}

// fi_cntr(3) has no such return, and OpenSHMEM would end a job that is being profiled.
TEST(a_signal_ends_no_wait_on_a_counter)
{
    constexpr int timeout_ms = 20;
    start_millisecond_timer();
    for (const fi_wait_obj wait_obj : {FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_YIELD}) {
        const Endpoint endpoint{{.wait_obj = wait_obj, .counted = FI_RECV}};
        const auto before = signals_caught.load();
        const Stopwatch stopwatch;
        CHECK_EQ(fi_cntr_wait(endpoint.counter(FI_RECV), 1, timeout_ms), -FI_ETIMEDOUT);
        CHECK_GE(stopwatch.elapsed().count(), timeout_ms / 1000.0);
        CHECK_GT(signals_caught.load(), before);
    }
}

TEST(a_signal_that_is_blocked_or_ignored_ends_no_wait)
{
    constexpr int timeout_ms = 20;
    start_millisecond_timer();
    const auto check_lasts = [](const BlockingCall& call) {
        const std::string handling = signal_handling();
        const Stopwatch stopwatch;
        CHECK_EQ(call(timeout_ms), -FI_EAGAIN);
        CHECK_GE(stopwatch.elapsed().count(), timeout_ms / 1000.0);
        CHECK_EQ(signal_handling(), handling);
    };
    {
        const SignalsBlocked blocked;
        for_each_blocking_read(check_lasts);
    }
    CHECK(std::signal(SIGALRM, SIG_IGN) != SIG_ERR);
    for_each_blocking_read(check_lasts);
}

TEST_ON_EACH_LINK(a_signal_ends_a_wait_that_traffic_keeps_awake)
{
    catch_and_count(SIGUSR1);
    Pair pair{{.caps = one_sided_caps, .threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_UNSPEC}};
    const Window window{pair.b, B, 8};
    pair.b.detach();
    for (int round = 0; round < 5; ++round) {
        BlockedThread target{[&](int timeout_ms) {
            fi_cq_tagged_entry entry{};
            return fi_cq_sread(pair.b.receive_cq(), &entry, 1, nullptr, timeout_ms);
        }};
        for (int reads = 0; reads < 20; ++reads)
            succeeds(read(pair.a, window.at(), 8));
        target.signal();
        wait_until([&] { return succeeds(read(pair.a, window.at(), 8)), target.has_returned(); });
        CHECK_EQ(target.result(), -FI_EAGAIN);
    }
}

// As a garbage collector or a checkpointer does, to learn which pages are written.
TEST(the_applications_fault_handler_also_serves_the_background_thread)
{
    const Setting links{"FI_WEFT_LINKS", "shm"};
    Pair pair;
    pair.check_round_trip();
    pair.b.detach();
    static void* const page = mmap(nullptr, 8, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(std::signal(SIGSEGV, [](int) { mprotect(page, 8, PROT_READ | PROT_WRITE); }) != SIG_ERR);
    CHECK_EQ(fi_trecv(pair.b.rx(), page, 8, nullptr, A, 0, 0, nullptr), 0);
    succeeds(pair.a.send(B, 8, {.flags = FI_DELIVERY_COMPLETE, .seed = 1}));
    fi_cq_tagged_entry entry{};
    CHECK_EQ(fi_cq_read(pair.b.receive_cq(), &entry, 1), 1);
    check_pattern({static_cast<const std::uint8_t*>(page), 8}, 1);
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
