// What containers take away: system calls, common user and process ids, and room in /dev/shm.
#include "support/job.h"
#include "support/network.h"
#include "support/pair.h"

#include <fcntl.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

namespace weft::test {

namespace {

constexpr std::size_t ranks = 4;

void need(bool has_worked, const char* what)
{
    if (!has_worked)
        skip(std::string{"needs "} + what + ": " + std::strerror(errno));
}

void deny_process_vm_readv()
{
    deny_system_call(SYS_process_vm_readv);
    CHECK(process_vm_readv(getpid(), nullptr, 0, nullptr, 0, 0) < 0 && errno == EPERM);
}

// The next child of this process is process 1, and sees itself as this user.
void enter_own_user_and_pid_namespace(std::size_t user)
{
    const std::string map = std::to_string(user) + " " + std::to_string(geteuid()) + " 1";
    need(unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0, "user namespaces");
    const Descriptor file{open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC)};
    need(::write(file.get(), map.data(), map.size()) > 0, "unrestricted user namespaces");
}

// From a buffer that was made before the ranks were, so that each has it at the same address.
void exchange_from_one_address(Rank& rank, Bytes& buffer)
{
    std::ranges::copy(pattern(buffer.size(), rank.index), buffer.begin());
    Endpoint endpoint;
    rank.introduce({&endpoint});
    for (std::size_t step = 1; step < ranks; ++step) {
        const fi_addr_t to = (rank.index + step) % ranks;
        const fi_addr_t from = (rank.index + ranks - step) % ranks;
        for (const std::size_t size : {inject_sized, eager_sized, buffer.size()}) {
            Op& send = endpoint.outgoing(0);
            post([&] {
                return fi_tsend(endpoint.ep(), buffer.data(), size, nullptr, to, 0, &send);
            });
            check_received(endpoint.receive(size, {.source = from}), size, from);
            succeeds(send);
        }
    }
}

void mount_small_dev_shm()
{
    enter_private_host_with_link();
    need(unshare(CLONE_NEWNS | CLONE_NEWIPC) == 0, "mount and IPC namespaces");
    need(mount("none", "/", "none", MS_REC | MS_PRIVATE, nullptr) == 0, "private mounts");
    need(mount("small", "/dev/shm", "tmpfs", 0, "size=1M") == 0, "a tmpfs on /dev/shm");
}

std::size_t room_in_dev_shm()
{
    struct statvfs status {};
    CHECK_EQ(statvfs("/dev/shm", &status), 0);
    return status.f_bavail * status.f_bsize;
}

// Where other fabrics leave things: files, System V segments and named sockets.
std::string traces_on_this_host()
{
    std::string traces = std::to_string(room_in_dev_shm()) + " bytes free\n";
    for (const auto& file : std::filesystem::directory_iterator{"/dev/shm"})
        traces += file.path().string() + '\n';
    return traces + contents_of("/proc/sysvipc/shm") + contents_of("/proc/net/unix");
}

// Passes messages of every protocol round the ranks. Returns false once a neighbour has died.
bool pass_round(const Rank& rank, Endpoint& endpoint)
{
    const fi_addr_t from = (rank.index + ranks - 1) % ranks;
    for (const std::size_t size : {inject_sized, eager_sized, 2 * MiB}) {
        const Op& send = endpoint.send((rank.index + 1) % ranks, size, {.seed = rank.index});
        const Op& receive = endpoint.receive(size, {.source = from});
        if (finishes(send).err != 0 || finishes(receive).err != 0)
            return false;
        check_received(receive, size, from);
        endpoint.forget_done();
    }
    return true;
}

void run_to_the_end(Rank& rank)
{
    Endpoint endpoint;
    rank.introduce({&endpoint});
    CHECK(pass_round(rank, endpoint));
}

void run_until_killed(Rank& rank)
{
    Endpoint endpoint;
    rank.introduce({&endpoint});
    endpoint.expect_unowned(); // For a send that had completed, but not left.
    rank.launcher.signal();
    while (pass_round(rank, endpoint)) {
    }
    poll_forever();
}

void check_jobs_leave_nothing_behind()
{
    const std::string before = traces_on_this_host();
    Job{ranks, run_to_the_end}.join();
    for (std::uint64_t seed = 1; seed <= (soaking() ? 100 : 3); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        Job job{ranks, run_until_killed};
        const std::size_t first = random.below(ranks);
        job[first].await();
        for (std::size_t i = 0; i < ranks; ++i) {
            usleep(random.below(1U << random.below(16))); // From the handshake to mid-transfer.
            CHECK(job[(first + i) % ranks].kill());       // Nothing else had ended it.
        }
    }
    CHECK_EQ(traces_on_this_host(), before);
}

} // namespace

TEST_ON_EACH_LINK(a_rank_that_may_not_call_process_vm_readv_sends_and_receives_32_mib)
{
    const std::string notices = stderr_of([] {
        Job{2,
            [](Rank& rank) {
                if (rank.index == 0)
                    deny_process_vm_readv();
                Endpoint endpoint;
                rank.introduce({&endpoint});
                const fi_addr_t peer = 1 - rank.index;
                const Op& send = endpoint.send(peer, 32 * MiB, {.seed = rank.index});
                check_received(endpoint.receive(32 * MiB), 32 * MiB, peer);
                succeeds(send);
            }}
            .join();
    });
    const Note note{"stderr", notices};
    CHECK_LE(std::ranges::count(notices, '\n'), 1);
}

// A rank that took a peer's process id at its word would read its own buffer.
TEST_ON_EACH_LINK(ranks_in_user_and_pid_namespaces_of_their_own_get_each_others_bytes)
{
    Bytes buffer(2 * MiB);
    Job{ranks,
        [&](Rank& rank) {
            enter_own_user_and_pid_namespace(rank.index / 2 * 1000);
            const auto run = [&](const Channel&) {
                CHECK_EQ(getpid(), 1);
                exchange_from_one_address(rank, buffer);
            };
            Process{run, Process::Ending::abrupt}.join();
            _exit(EXIT_SUCCESS); // A leak check could start no task in the namespace any more.
        }}
        .join();
}

TEST_ON_EACH_LINK(ranks_killed_at_random_beside_a_small_or_full_dev_shm_leave_nothing_behind)
{
    mount_small_dev_shm();
    CHECK_EQ(room_in_dev_shm(), MiB);
    check_jobs_leave_nothing_behind();

    const Descriptor filler{open("/dev/shm/filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600)};
    CHECK_EQ(posix_fallocate(filler.get(), 0, MiB), 0);
    CHECK_EQ(room_in_dev_shm(), 0);
    check_jobs_leave_nothing_behind();
}

} // namespace weft::test
