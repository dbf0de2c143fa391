// What a send, a peer and a wait cost. These are counts, which mean the same under emulation.
#include "soft_devices.h"
#include "support/job.h"
#include "support/sleeper.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace weft::test {
namespace {

constexpr std::size_t most_inlined = 24;

// Passes a message each way, with the send from a made through `measured`.
void ping_pong(Pair& pair, std::size_t size,
               const std::function<void(const std::function<void()>& send)>& measured)
{
    Op& send = pair.a.outgoing(size);
    const Op& receive = pair.b.receive(size);
    measured([&] { pair.a.start_send(send, B); });
    check_delivered(send, receive);
    check_delivered(pair.b.send(A, size), pair.a.receive(size));
}

// Tells the tracer where a measured span starts or ends. Nothing else makes this call.
void mark_for_tracer()
{
    syscall(SYS_getppid);
}

struct SystemCalls {
    std::size_t spans = 0;
    std::size_t doorbells = 0; // Writes to the device, by which soft-RoCE's driver posts.
    std::map<std::size_t, std::string> others; // Their numbers, for each span that has any.
};

bool is_doorbell(pid_t process, const __ptrace_syscall_info& call)
{
    const std::string link =
        "/proc/" + std::to_string(process) + "/fd/" + std::to_string(call.entry.args[0]);
    std::array<char, 64> target{};
    return call.entry.nr == SYS_write &&
           readlink(link.c_str(), target.data(), target.size() - 1) > 0 &&
           std::string_view{target.data()}.starts_with("/dev/infiniband/uverbs");
}

// Follows the main thread of a child that has asked for it and stopped, until it stops itself
// again.
SystemCalls trace(const Process& child)
{
    constexpr int at_system_call = SIGTRAP | 0x80;
    const pid_t pid = child.pid();
    if (ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_TRACESYSGOOD) != 0)
        skip("needs ptrace");
    SystemCalls calls;
    bool in_span = false;
    for (int status = 0;;) {
        CHECK_EQ(ptrace(PTRACE_SYSCALL, pid, 0, 0), 0);
        CHECK_EQ(waitpid(pid, &status, 0), pid);
        CHECK(WIFSTOPPED(status));
        if (WSTOPSIG(status) != at_system_call)
            break;
        __ptrace_syscall_info call{};
        CHECK_GT(ptrace(PTRACE_GET_SYSCALL_INFO, pid, sizeof call, &call), 0);
        if (call.op != PTRACE_SYSCALL_INFO_ENTRY)
            continue;
        if (call.entry.nr == SYS_getppid) {
            in_span = !in_span;
            calls.spans += in_span ? 1 : 0;
        } else if (in_span && is_doorbell(pid, call)) {
            ++calls.doorbells;
        } else if (in_span) {
            calls.others[calls.spans] += std::to_string(call.entry.nr) + " ";
        }
    }
    CHECK_EQ(ptrace(PTRACE_DETACH, pid, 0, 0), 0);
    return calls;
}

// The size of the queues that the driver has mapped into this process.
std::int64_t mapped_queue_bytes()
{
    const std::string maps = contents_of("/proc/self/maps");
    std::int64_t sum = 0;
    for (std::size_t at = 0; (at = maps.find("/uverbs", at)) != std::string::npos; ++at) {
        char* dash = nullptr;
        const std::int64_t start = std::strtoll(&maps[maps.rfind('\n', at) + 1], &dash, 16);
        sum += std::strtoll(dash + 1, nullptr, 16) - start;
    }
    return sum;
}

std::uint64_t bytes_received_over_tcp()
{
    const int fd = await_tcp_connections(1).front();
    tcp_info info{};
    socklen_t size = sizeof info;
    CHECK_EQ(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size), 0);
    return info.tcpi_bytes_received;
}

long sleeps_of_this_thread()
{
    rusage usage{};
    CHECK_EQ(getrusage(RUSAGE_THREAD, &usage), 0);
    return usage.ru_nvcsw;
}

// A wait that polled with naps would sleep many times in the first, long pause, and one that the
// socket woke would receive bytes on it.
void check_wake_ups(Sleep way, std::size_t rounds)
{
    static constexpr std::array<std::size_t, 3> sizes{8, 5'000, 40'000};
    Process sleeper{[&](const Channel& parent) {
        Sleeper self{way};
        const fi_addr_t peer = connect(self.endpoint, parent);
        const std::uint64_t over_tcp = bytes_received_over_tcp();
        const long sleeps_before = sleeps_of_this_thread();
        check_received(self.await(self.endpoint.receive(8)), 8, 0);
        CHECK_LT(sleeps_of_this_thread() - sleeps_before, 20);
        for (std::size_t round = 0; round < rounds; ++round) {
            const std::size_t size = sizes[round % sizes.size()];
            check_received(self.await(self.endpoint.receive(size)), size, round);
            succeeds(self.await(self.endpoint.send(peer, size, {.seed = round})));
        }
        CHECK_EQ(bytes_received_over_tcp(), over_tcp);
        check_stayed_on_verbs(self.endpoint);
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, sleeper);
    await_sleep_of(sleeper.pid());
    sleep_ms(soaking() ? 2000 : 300);
    succeeds(endpoint.send(peer, 8, {.seed = 0}));
    check_no_round_is_late(rounds, [&](std::size_t round) {
        const std::size_t size = sizes[round % sizes.size()];
        if (round % 2 == 0) // The others race with its going to sleep.
            await_sleep_of(sleeper.pid());
        const Op& send = endpoint.send(peer, size, {.seed = round});
        check_received(endpoint.receive(size), size, round);
        succeeds(send);
        endpoint.forget_done();
    });
    sleeper.join();
}

} // namespace

TEST(a_small_send_is_one_inline_work_request)
{
    use_verbs();
    VerbsPair pair;
    const auto counts = [&] {
        return std::array{on_verbs(pair.a, Counter::work_requests),
                          on_verbs(pair.a, Counter::inlined), on_verbs(pair.a, Counter::writes)};
    };
    const std::size_t rounds = soaking() ? 2000 : 100;
    const std::uint64_t at_first = counts()[0];
    std::uint64_t inlined = 0;
    for (std::size_t round = 0; round < rounds; ++round) {
        const Note note{"round", round};
        ping_pong(pair, round % (most_inlined + 1), [&](const auto& send) {
            const auto before = counts();
            send();
            const auto after = counts();
            CHECK_EQ(after[0] - before[0], 1);
            CHECK_EQ(after[2] - before[2], 1);
            inlined += after[1] - before[1];
        });
    }
    const std::uint64_t in_all = counts()[0] - at_first;
    report("work requests for each send, acknowledgements included",
           static_cast<double>(in_all) / static_cast<double>(rounds), "");
    // Now and then an acknowledgement travels along, and the two are too long to go inline.
    report("inline", static_cast<double>(inlined), "of " + std::to_string(rounds));
    CHECK_GE(inlined, rounds - rounds / 100);
    CHECK_LE(in_all, rounds + rounds / 4);
}

TEST(a_small_send_makes_no_system_call_of_wefts_own)
{
    use_verbs();
    const std::size_t rounds = soaking() ? 1000 : 50;
    Process sender{[&](const Channel&) {
        VerbsPair pair;
        const bool traced = ptrace(PTRACE_TRACEME, 0, 0, 0) == 0;
        raise(SIGSTOP);
        for (std::size_t round = 0; traced && round < rounds; ++round) {
            ping_pong(pair, 8, [](const auto& send) {
                mark_for_tracer();
                send();
                mark_for_tracer();
            });
        }
        raise(SIGSTOP);
    }};
    sender.await_stop();
    const SystemCalls calls = trace(sender);
    sender.join();
    const Note note{"other calls", calls.others.empty() ? "" : calls.others.rbegin()->second};
    report("sends with a system call of weft's own", static_cast<double>(calls.others.size()),
           "of " + std::to_string(rounds));
    CHECK_EQ(calls.spans, rounds);
    if (in_guest())
        CHECK_EQ(calls.doorbells, rounds);
    // On a busy host a send may have to take the lock back from the background thread.
    CHECK_LE(calls.others.size(), rounds / 25);
}

TEST(a_repeated_1_mib_send_makes_no_copy_and_no_new_registration)
{
    use_verbs();
    const Pages pages{MiB};
    VerbsPair pair;
    pair.await_all_rails();
    const auto both = [&](Counter which) {
        return on_verbs(pair.a, which) + on_verbs(pair.b, which);
    };
    pair.send_from(pages.bytes);
    CHECK_GT(both(Counter::registrations), 0);

    const std::uint64_t registrations = both(Counter::registrations);
    const std::uint64_t copied = both(Counter::copied_bytes);
    const std::uint64_t by_rdma = both(Counter::rdma_bytes);
    const std::size_t rounds = soaking() ? 30 : 2;
    for (std::size_t round = 0; round < rounds; ++round)
        pair.send_from(pages.bytes);
    CHECK_EQ(both(Counter::registrations), registrations);
    CHECK_EQ(both(Counter::rdma_bytes) - by_rdma, rounds * MiB);
    const std::uint64_t of_frames = (both(Counter::copied_bytes) - copied) / rounds;
    report("bytes of frames copied for each send", static_cast<double>(of_frames), "");
    CHECK_LT(of_frames, KiB);
}

TEST(an_idle_connected_peer_costs_under_16_kib)
{
    const SoftDevices devices{"net0"};
    if (sanitized())
        not_applicable("memory is not measured under a sanitizer");
    // These also pay for what an endpoint needs only once, and fill the caches of malloc.
    constexpr std::size_t first = 10;
    const std::size_t further = soaking() ? 64 : 8;
    Job job{2, [&](Rank& rank) {
                const Endpoints endpoints{rank.index == 0 ? 1 : first + further};
                rank.introduce(endpoints.all());
                const auto footprint_after = [&](fi_addr_t from, fi_addr_t to) {
                    for (fi_addr_t peer = from; peer <= to; ++peer) {
                        Endpoint& own = *endpoints.all()[rank.index == 0 ? 0 : peer - 1];
                        const Envelope hello{.flags = FI_DELIVERY_COMPLETE, .seed = peer};
                        if (rank.index == 1)
                            succeeds(own.send(0, KiB, hello));
                        check_received(own.receive(KiB), KiB, peer);
                        if (rank.index == 0)
                            succeeds(own.send(peer, KiB, hello));
                        check_stayed_on_verbs(own);
                        own.forget_done();
                    }
                    const std::array footprint{allocated_bytes(), mapped_queue_bytes(),
                                               pinned_bytes(), private_resident_bytes()};
                    rank.barrier();
                    return footprint;
                };
                const auto before = footprint_after(1, first);
                const auto after = footprint_after(first + 1, first + further);
                for (std::size_t i = 0; i < after.size(); ++i)
                    rank.launcher.write_value(static_cast<double>(after[i] - before[i]) /
                                              static_cast<double>(further * KiB));
            }};
    job.join();
    const auto reported = [&](const char* what) {
        const auto kib = job[0].read_value<double>();
        report(what, kib, "KiB");
        return kib;
    };
    const double heap = reported("heap for each further peer");
    const double queues = reported("the driver's mapped queues");
    const double pinned = reported("pinned");
    reported("private and resident");
    CHECK_GT(queues, 0.0);
    CHECK_LT(heap + queues + pinned, 16.0);
}

TEST(a_blocked_wait_is_woken_by_the_completion_channel_every_time)
{
    use_verbs();
    if (soaking())
        for_each_sleep([](Sleep way) { check_wake_ups(way, 600); });
    else
        check_wake_ups(Sleep::on_queue_descriptor, 24);
}

} // namespace weft::test
