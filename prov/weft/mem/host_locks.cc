// The locks are in a System V segment that is marked for removal. It ends with its last user,
// however that ends, and Linux lets others attach it until then. It has no name that another user
// could take first: a process finds it by its owner and its size.
#include "mem/host_locks.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <utility>

#include "base/bytes.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os/fork_handler.h"
#include "base/os/shared_mutex.h"

namespace weft {
namespace {

// All mappings of a byte agree on its offset within so many.
constexpr std::size_t smallest_page = 4_KiB;
constexpr std::size_t bytes_per_lock = 16;

struct alignas(cache_line) SharedMutex {
    pthread_mutex_t mutex;
};

struct LockTable {
    std::atomic<bool> is_ready;
    bool is_elected;
    SharedMutex election;
    std::array<SharedMutex, smallest_page / bytes_per_lock> locks;
};

// Both are odd, so that no other program's segment is taken for a table.
constexpr std::size_t table_size = sizeof(LockTable) + 0x301 + 2 * sizeof(pthread_mutex_t);
constexpr int table_mode = S_IRWXU;

using AttachedTable = std::unique_ptr<LockTable, int (*)(const void*)>;
using Candidates = std::map<int, AttachedTable>; // by id, which is the order of locking

std::atomic<LockTable*> elected_table{nullptr};
const ForkHandler no_table_in_children{[] { elected_table = nullptr; }};

pthread_mutex_t& lock_shared_mutex(SharedMutex& shared)
{
    if (pthread_mutex_lock(&shared.mutex) == EOWNERDEAD)
        pthread_mutex_consistent(&shared.mutex);
    return shared.mutex;
}

// Null if it has gone meanwhile. Whoever attaches one marks it, in case its maker was killed first.
AttachedTable attach_table(int id)
{
    void* start = shmat(id, nullptr, 0);
    const int error = errno;
    shmctl(id, IPC_RMID, nullptr);
    if (start == MAP_FAILED && error != EINVAL && error != EIDRM)
        throw Error(error, "cannot attach a System V segment (", describe_errno(error), ")");
    return {start == MAP_FAILED ? nullptr : static_cast<LockTable*>(start), shmdt};
}

void add_new_table(Candidates& candidates)
{
    const int id = checked(shmget(IPC_PRIVATE, table_size, table_mode), "make a System V segment");
    AttachedTable table = attach_table(id);
    if (!table)
        return;
    init_shared_mutex(table->election.mutex);
    for (SharedMutex& lock : table->locks)
        init_shared_mutex(lock.mutex);
    table->is_ready = true;
    candidates.emplace(id, std::move(table));
}

// Returns whether there were any.
bool add_unknown_tables(Candidates& candidates)
{
    const std::size_t known = candidates.size();
    shm_info usage{};
    const int last = checked(shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&usage)),
                             "list the System V segments");
    for (int index = 0; index <= last; ++index) {
        shmid_ds segment{};
        const int id = shmctl(index, SHM_STAT, &segment);
        // Anyone can give a segment away, but not change who made it.
        const ipc_perm& rights = segment.shm_perm;
        if (id < 0 || segment.shm_segsz != table_size ||
            (rights.mode & ACCESSPERMS) != table_mode || rights.cuid != geteuid() ||
            rights.uid != rights.cuid || candidates.contains(id))
            continue;
        if (AttachedTable table = attach_table(id); table && table->is_ready)
            candidates.emplace(id, std::move(table));
    }
    return candidates.size() > known;
}

// Processes that start together may each make a table. One that has locked some, and then finds no
// other, decides alone: of any two such, the later to look has seen the tables of the first.
AttachedTable elect_table()
{
    Candidates candidates;
    add_unknown_tables(candidates);
    while (candidates.empty())
        add_new_table(candidates);

    std::list<std::unique_ptr<pthread_mutex_t, int (*)(pthread_mutex_t*)>> held;
    do {
        held.clear();
        for (const auto& [id, table] : candidates)
            held.emplace_back(nullptr, pthread_mutex_unlock)
                .reset(&lock_shared_mutex(table->election));
    } while (add_unknown_tables(candidates));

    AttachedTable* winner = &candidates.begin()->second;
    for (auto& [id, table] : candidates)
        winner = table->is_elected ? &table : winner;
    (*winner)->is_elected = true;
    return std::move(*winner);
}

} // namespace

bool HostLock::try_prepare() noexcept
{
    if (elected_table.load(std::memory_order_acquire))
        return true;
    const auto no_fork = ForkHandler::block_forks();
    try {
        if (!elected_table) {
            AttachedTable table = elect_table();
            // A child may become another user.
            checked(madvise(table.get(), table_size, MADV_DONTFORK), "keep locks from children");
            elected_table = table.release();
        }
        return true;
    } catch (const Error& error) {
        static bool has_complained = false;
        if (!std::exchange(has_complained, true))
            log::notice(concat("atomics that need a lock are refused: ", error.what()));
    } catch (const std::bad_alloc&) {
        log::warn("no memory for the locks of atomics");
    }
    return false;
}

HostLock::HostLock(const void* address)
    : mutex_(lock_shared_mutex(
          elected_table.load(std::memory_order_acquire)
              ->locks[reinterpret_cast<std::uintptr_t>(address) % smallest_page / bytes_per_lock]))
{}

} // namespace weft
