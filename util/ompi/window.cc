#include "window.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "communicator.h"
#include "error.h"

namespace weft::ompi {
namespace {

// Of the empty messages on the window's own communicator.
enum WindowTag { posted_tag, completed_tag };

// The rest of a lock word counts those who share it.
constexpr std::uint64_t exclusive_holder = std::uint64_t{1} << 32;

void require_epoch(bool holds)
{
    if (!holds)
        throw Error{MPI_ERR_RMA_SYNC};
}

Handle<fid_mr> register_region(void* start, std::size_t size)
{
    fid_mr* region = nullptr;
    check_fabric(fi_mr_reg(endpoint->domain.get(), start, size, FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                           0, 0, &region, nullptr),
                 "register a window");
    return Handle<fid_mr>{region};
}

} // namespace

void Window::FreeMemory::operator()(void* memory) const
{
    mca_mpool_base_free(memory);
}

Window::Window(MPI_Win win, void** base, std::size_t size, int unit, MPI_Comm comm,
               opal_info_t* info, int flavor)
    : ompi_osc_base_module_t{}, win_(win), exposures_(ompi_comm_size(comm)),
      targets_(exposures_.size())
{
    // A duplicate would run the copy functions of the program's attributes.
    MPI_Comm own = MPI_COMM_NULL;
    check_mpi(PMPI_Comm_create(comm, comm->c_local_group, &own));
    comm_.reset(own);
    check_mpi(PMPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN));

    Exposure mine{};
    try {
        mine = expose(base, size, unit, info, flavor);
    } catch (const Error& error) {
        mine.error = error.code;
    }
    check_mpi(PMPI_Allgather(&mine, sizeof mine, MPI_BYTE, exposures_.data(), sizeof mine, MPI_BYTE,
                             own));
    for (const Exposure& each : exposures_)
        check_mpi(each.error);
}

Window::Exposure Window::expose(void** base, std::size_t size, int unit, opal_info_t* info,
                                int flavor)
{
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        allocated_.reset(*base = size > 0 ? mca_mpool_base_alloc(size, info, nullptr) : nullptr);
        if (size > 0 && !allocated_)
            throw Error{MPI_ERR_NO_MEM};
    }
    // The displacements of a dynamic window are addresses, and registering pins nothing.
    const bool is_dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC;
    void* start = is_dynamic ? nullptr : *base;
    size = is_dynamic ? UINTPTR_MAX : size;
    if (start && !endpoint->has_device_memory && !Data(start, size, MPI_BYTE).is_in_host_memory())
        fail(MPI_ERR_BASE,
             "a window is in device memory, which weft does not offer here; weft_info tells why");

    region_ = register_region(start, size);
    control_region_ = register_region(lock_words_.data(), sizeof lock_words_);
    return {reinterpret_cast<std::uintptr_t>(start),
            size,
            fi_mr_key(region_.get()),
            reinterpret_cast<std::uintptr_t>(lock_words_.data()),
            fi_mr_key(control_region_.get()),
            unit,
            MPI_SUCCESS};
}

// ---- Access

Data Window::locate(int rank, std::ptrdiff_t displacement, int count, MPI_Datatype type)
{
    if (const Lock of_all = lock_of_all_; of_all == Lock::shared)
        take_lock(rank, Lock::shared);
    else
        require_epoch(of_all == Lock::unchecked || targets_[rank].lock != Lock::none ||
                      is_fenced_ ||
                      (access_group_ && std::ranges::binary_search(*access_group_, rank)));

    const Exposure& exposure = exposures_[rank];
    const __int128_t offset = __int128_t{displacement} * exposure.unit;
    const opal_datatype_t& shape = type->super;
    const __int128_t last = __int128_t{count - 1} * (shape.ub - shape.lb);
    const __int128_t lowest = offset + std::min<__int128_t>(last, 0) + shape.true_lb;
    const __int128_t end = offset + std::max<__int128_t>(last, 0) + shape.true_ub;
    if (count > 0 && shape.size > 0 && (lowest < 0 || end > exposure.size))
        throw Error{MPI_ERR_RMA_RANGE};
    return {reinterpret_cast<void*>(static_cast<std::uintptr_t>(exposure.base + offset)),
            static_cast<std::size_t>(count), type};
}

Remote Window::remote(int rank, std::uint64_t key)
{
    return {Communicator::of(comm_.get()).address_of(rank), key, &targets_[rank].outstanding,
            &outstanding_};
}

Held<Transfer> Window::start(int rank, Transfer::Plan&& plan)
{
    return Transfer::start(std::move(plan), remote(rank, exposures_[rank].key), win_);
}

// It polls at least once, since a rank may be waiting in a loop for others to access its memory.
void Window::drain(Outstanding& outstanding)
{
    if (outstanding.transfers.get() == 0)
        opal_progress();
    endpoint->progress_until([&] { return outstanding.transfers.get() == 0; });
    if (outstanding.error != MPI_SUCCESS)
        check_mpi(outstanding.error.exchange(MPI_SUCCESS));
}

// ---- Locks

// Returns the old value. FI_CSWAP takes a lock that is free.
std::uint64_t Window::update_lock(int rank, LockWord word, fi_op op, std::uint64_t operand)
{
    const Exposure& exposure = exposures_[rank];
    std::uint64_t old = 0;
    Transfer::Plan plan{.kind = Transfer::Plan::atomic,
                        .source = {&operand, 1, MPI_UINT64_T},
                        .result = {&old, 1, MPI_UINT64_T},
                        .ranges = {{exposure.control_base + word * sizeof old, sizeof old}},
                        .op = op};
    check_mpi(Transfer::start(std::move(plan), remote(rank, exposure.control_key), win_)->wait());
    return old;
}

void Window::acquire(int rank, LockWord word, bool is_exclusive)
{
    if (is_exclusive) {
        while (update_lock(rank, word, FI_CSWAP, exclusive_holder) != 0)
            opal_progress();
        return;
    }
    // Having been counted, it is next after an exclusive holder.
    for (std::uint64_t seen = update_lock(rank, word, FI_SUM, 1); seen >= exclusive_holder;
         seen = update_lock(rank, word, FI_SUM, 0))
        opal_progress();
}

void Window::release(int rank, LockWord word, bool is_exclusive)
{
    update_lock(rank, word, FI_SUM, -(is_exclusive ? exclusive_holder : 1));
}

// Does nothing if this process has the lock already, and waits if another thread is taking it.
void Window::take_lock(int rank, Lock kind)
{
    std::atomic<Lock>& state = targets_[rank].lock;
    for (Lock seen = state; seen == Lock::none || seen == Lock::acquiring; seen = state) {
        if (seen == Lock::acquiring || !state.compare_exchange_strong(seen, Lock::acquiring)) {
            opal_progress();
            continue;
        }
        try {
            if (kind != Lock::unchecked)
                acquire(rank, epoch_lock, kind == Lock::exclusive);
        } catch (...) {
            state = Lock::none;
            throw;
        }
        state = kind;
    }
}

void Window::drop_lock(int rank)
{
    const Lock kind = targets_[rank].lock.exchange(Lock::none);
    if (kind == Lock::shared || kind == Lock::exclusive)
        release(rank, epoch_lock, kind == Lock::exclusive);
}

void Window::lock(int rank, bool is_exclusive, int assertions)
{
    require_epoch(lock_of_all_ == Lock::none && targets_[rank].lock == Lock::none);
    is_fenced_ = false;
    take_lock(rank, assertions & MPI_MODE_NOCHECK ? Lock::unchecked
                    : is_exclusive                ? Lock::exclusive
                                                  : Lock::shared);
}

void Window::unlock(int rank)
{
    require_epoch(lock_of_all_ == Lock::none && targets_[rank].lock != Lock::none);
    const int error = entry<drain>(targets_[rank].outstanding);
    drop_lock(rank);
    check_mpi(error);
}

// The lock of another rank is taken at the first access, so that only its partners cost a rank time
// and connections. Its own must be held at once, for loads and stores.
void Window::lock_all(int assertions)
{
    require_epoch(lock_of_all_ == Lock::none);
    is_fenced_ = false;
    if (!(assertions & MPI_MODE_NOCHECK))
        take_lock(ompi_comm_rank(comm_.get()), Lock::shared);
    lock_of_all_ = assertions & MPI_MODE_NOCHECK ? Lock::unchecked : Lock::shared;
}

void Window::unlock_all()
{
    require_epoch(lock_of_all_.exchange(Lock::none) != Lock::none);
    const int error = entry<drain>(outstanding_);
    for (int rank = 0; rank < std::ssize(targets_); ++rank) {
        if (targets_[rank].lock != Lock::none)
            drop_lock(rank);
    }
    check_mpi(error);
}

// ---- Active targets

// An operation completes only when it has taken effect, so a barrier is all that the others need.
void Window::fence(int assertions)
{
    const int error = entry<drain>(outstanding_);
    // Not MPI_Barrier, since MPI_Finalize may have begun.
    check_mpi(comm_->c_coll->coll_barrier(comm_.get(), comm_->c_coll->coll_barrier_module));
    is_fenced_ = !(assertions & MPI_MODE_NOSUCCEED);
    check_mpi(error);
}

// In rising order.
std::vector<int> Window::ranks_of(MPI_Group group) const
{
    std::vector<int> in_group(ompi_group_size(group));
    std::iota(in_group.begin(), in_group.end(), 0);
    std::vector<int> ranks(in_group.size());
    check_mpi(ompi_group_translate_ranks(group, ompi_group_size(group), in_group.data(),
                                         comm_->c_local_group, ranks.data()));
    std::ranges::sort(ranks);
    if (std::ranges::binary_search(ranks, MPI_UNDEFINED))
        throw Error{MPI_ERR_GROUP};
    return ranks;
}

void Window::post(MPI_Group origins, int assertions)
{
    require_epoch(!awaited_origins_);
    const std::vector<int> ranks = ranks_of(origins);
    std::vector<MPI_Request>& requests = awaited_origins_.emplace();
    for (const int rank : ranks) {
        check_mpi(PMPI_Irecv(nullptr, 0, MPI_BYTE, rank, completed_tag, comm_.get(),
                             &requests.emplace_back(MPI_REQUEST_NULL)));
        if (!(assertions & MPI_MODE_NOCHECK))
            check_mpi(PMPI_Isend(nullptr, 0, MPI_BYTE, rank, posted_tag, comm_.get(),
                                 &requests.emplace_back(MPI_REQUEST_NULL)));
    }
}

void Window::start_access(MPI_Group targets, int assertions)
{
    require_epoch(!access_group_);
    is_fenced_ = false;
    access_group_ = ranks_of(targets);
    for (const int rank : *access_group_) {
        if (!(assertions & MPI_MODE_NOCHECK))
            check_mpi(
                PMPI_Recv(nullptr, 0, MPI_BYTE, rank, posted_tag, comm_.get(), MPI_STATUS_IGNORE));
    }
}

void Window::complete()
{
    require_epoch(access_group_.has_value());
    const int error = entry<drain>(outstanding_);
    const std::vector<int> ranks = *std::exchange(access_group_, std::nullopt);
    for (const int rank : ranks)
        check_mpi(PMPI_Send(nullptr, 0, MPI_BYTE, rank, completed_tag, comm_.get()));
    check_mpi(error);
}

bool Window::test()
{
    require_epoch(awaited_origins_.has_value());
    int is_over = 0;
    check_mpi(PMPI_Testall(static_cast<int>(awaited_origins_->size()), awaited_origins_->data(),
                           &is_over, MPI_STATUSES_IGNORE));
    if (is_over)
        awaited_origins_.reset();
    return is_over != 0;
}

} // namespace weft::ompi
