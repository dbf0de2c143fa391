// Fork, system() and signals beside registered memory.
#include "fixture.h"

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace weft::test {
namespace {

std::atomic<std::uint64_t> ticks{0};

// Without SA_RESTART, so that every system call which can be interrupted is.
void tick_every_millisecond()
{
    struct sigaction action {};
    action.sa_handler = [](int) { ++ticks; };
    CHECK_EQ(sigaction(SIGALRM, &action, nullptr), 0);
    const itimerval period{{0, 1000}, {0, 1000}};
    CHECK_EQ(setitimer(ITIMER_REAL, &period, nullptr), 0);
}

// While it lives, the parent's next write to the buffer would go to a copy of the page.
Process::Body holder_of(Buffer buffer, std::uint64_t seed)
{
    return [=](const Channel& parent) {
        parent.sleep_until_readable();
        check_pattern(buffer, seed);
        unmap_and_map_again(buffer);
    };
}

void dismiss(Process& holder)
{
    holder.signal();
    holder.join();
}

} // namespace

TEST(a_cached_buffer_and_a_direct_region_stay_the_parents_after_fork)
{
    use_verbs();
    const Pages pages{zero_copy_sized};
    VerbsPair pair;
    const Window window{pair.a, A, zero_copy_sized};
    await_direct_access(pair.b, window.at());
    pair.receive_into(pages.bytes);
    pair.send_from(pages.bytes);
    fill(pages.bytes, 100);
    window.fill(101);

    Process buffer_holder{holder_of(pages.bytes, 100), Process::Ending::abrupt};
    Process region_holder{[&](const Channel& parent) {
                              parent.sleep_until_readable();
                              check_pattern(window.bytes(), 101);
                          },
                          Process::Ending::abrupt};
    pair.send_from(pages.bytes);
    pair.receive_into(pages.bytes);
    window.fill(102);
    const Op& fetched = read(pair.b, window.at(), zero_copy_sized);
    succeeds(fetched);
    check_pattern(fetched.buffer, 102);
    succeeds(write(pair.b, window.at(), zero_copy_sized, {.seed = 103}));
    check_pattern(window.bytes(), 103);

    dismiss(buffer_holder);
    dismiss(region_holder);
    unmap_and_map_again(pages.bytes); // The parent still watches.
    pair.send_from(pages.bytes);
    check_stayed_on_verbs(pair.a);
}

TEST(a_buffer_that_is_first_sent_while_a_child_shares_it_sends_what_is_written_later)
{
    use_verbs();
    const Pages pages{zero_copy_sized};
    VerbsPair pair;
    fill(pages.bytes, 100);
    Process holder{holder_of(pages.bytes, 100), Process::Ending::abrupt};
    pair.send_as_it_is(pages.bytes);
    pair.send_from(pages.bytes);
    pair.receive_into(pages.bytes);
    dismiss(holder);
}

TEST(a_child_starts_afresh_on_verbs_with_a_cache_of_its_own)
{
    use_verbs();
    const Pages pages{zero_copy_sized};
    VerbsPair pair;
    pair.send_from(pages.bytes);
    const auto start_afresh = [&](const Channel& parent) {
        VerbsPair fresh;
        fresh.await_all_rails();
        for (int round = 0; round < 2; ++round) {
            const auto send = [&] { fresh.send_from(pages.bytes); };
            CHECK_GT(growth_of(fresh.a, Counter::registrations, send), 0);
            CHECK_EQ(growth_of(fresh.a, Counter::registrations, send), 0);
            unmap_and_map_again(pages.bytes);
        }
        succeeds(fresh.a.send(connect(fresh.a, parent), zero_copy_sized, {.seed = 1}));
        check_stayed_on_verbs(fresh.a);
    };
    Process child{start_afresh, Process::Ending::abrupt};
    check_received(pair.a.receive(zero_copy_sized, {.source = connect(pair.a, child)}),
                   zero_copy_sized, 1);
    child.join();
    pair.send_from(pages.bytes);
    check_stayed_on_verbs(pair.a);
}

// No fork handler runs for it, so it keeps all of weft's descriptors.
TEST(a_child_of_a_bare_clone_holds_up_neither_close_nor_munmap)
{
    use_verbs();
    const Pages while_open{zero_copy_sized};
    const Pages after_close{zero_copy_sized};
    pid_t child = 0;
    {
        VerbsPair pair;
        pair.send_from(while_open.bytes);
        pair.send_from(after_close.bytes);
        child = static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            sleep_forever();
        }
        CHECK_GT(child, 0);
        unmap_and_map_again(while_open.bytes);
        pair.send_from(while_open.bytes);
    }
    unmap_and_map_again(after_close.bytes);
    CHECK_EQ(waitpid(child, nullptr, WNOHANG), 0);
    CHECK_EQ(kill(child, SIGKILL), 0);
    CHECK_EQ(waitpid(child, nullptr, 0), child);
}

TEST(a_timer_signal_system_and_fork_disturb_no_rdma_under_way)
{
    use_verbs();
    tick_every_millisecond();
    VerbsPair pair;
    const std::size_t size = soaking() ? 6 * MiB : MiB;
    for (int round = 0; round < (soaking() ? 10 : 1); ++round) {
        const Transfer transfer = pair.start(Arrival::expected, size, size);
        await_first_bytes(transfer.receive.buffer);
        const auto scribble = [&](const Channel&) {
            transfer.send.scribble();
            transfer.receive.scribble();
        };
        Process child{scribble, Process::Ending::abrupt};
        CHECK_EQ(std::system("exit 0"), 0);
        check_delivered(transfer.send, transfer.receive);
        child.join();
    }
    CHECK_GT(ticks.load(), 0);
    CHECK_EQ(on_verbs(pair.a, Counter::reconnects), 0);
    check_stayed_on_verbs(pair.a);
}

} // namespace weft::test
