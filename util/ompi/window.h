// A window: each rank's memory as a region of weft's, and the epochs in which others may use it.
#pragma once

#include <optional>
#include <vector>

#include "transfer.h"

namespace weft::ompi {

class Window : public ompi_osc_base_module_t {
public:
    // A lock in each rank's control region.
    enum LockWord { epoch_lock, accumulate_lock };

    // Collective. It allocates `*base` if the flavor asks for that.
    Window(MPI_Win win, void** base, std::size_t size, int unit, MPI_Comm comm, opal_info_t* info,
           int flavor);

    static Window& of(MPI_Win win) { return static_cast<Window&>(*win->w_osc_module); }

    // ---- Access

    // Checks the epoch and the bounds, and returns the buffer at its address in that rank.
    Data locate(int rank, std::ptrdiff_t displacement, int count, MPI_Datatype type);
    Held<Transfer> start(int rank, Transfer::Plan&& plan);

    void acquire(int rank, LockWord word, bool is_exclusive);
    void release(int rank, LockWord word, bool is_exclusive);

    // ---- Synchronization, as MPI's calls of these names

    void fence(int assertions);
    void post(MPI_Group origins, int assertions);
    void start_access(MPI_Group targets, int assertions);
    void complete();
    bool test();
    void lock(int rank, bool is_exclusive, int assertions);
    void unlock(int rank);
    void lock_all(int assertions);
    void unlock_all();
    void flush(int rank) { drain(targets_.at(rank).outstanding); }
    void flush_all() { drain(outstanding_); }

private:
    // What each rank tells the others.
    struct Exposure {
        std::uint64_t base;
        std::uint64_t size;
        std::uint64_t key;
        std::uint64_t control_base;
        std::uint64_t control_key;
        int unit;
        int error;
    };

    enum class Lock : char { none, acquiring, shared, exclusive, unchecked };

    struct Target {
        Outstanding outstanding;
        std::atomic<Lock> lock = Lock::none;
    };

    // MPI_Finalize frees the windows that are left, when no MPI function may be called any more.
    struct FreeComm {
        void operator()(MPI_Comm comm) const { ompi_comm_free(&comm); }
    };
    struct FreeMemory {
        void operator()(void* memory) const;
    };

    Exposure expose(void** base, std::size_t size, int unit, opal_info_t* info, int flavor);
    Remote remote(int rank, std::uint64_t key);
    std::uint64_t update_lock(int rank, LockWord word, fi_op op, std::uint64_t operand);
    void take_lock(int rank, Lock kind);
    void drop_lock(int rank);
    std::vector<int> ranks_of(MPI_Group group) const;
    static void drain(Outstanding& outstanding);

    MPI_Win win_;
    std::unique_ptr<ompi_communicator_t, FreeComm> comm_;
    std::unique_ptr<void, FreeMemory> allocated_;
    std::array<std::uint64_t, 2> lock_words_{};
    Handle<fid_mr> region_;
    Handle<fid_mr> control_region_;
    std::vector<Exposure> exposures_;
    std::vector<Target> targets_;
    Outstanding outstanding_;

    std::atomic<bool> is_fenced_ = false;
    std::atomic<Lock> lock_of_all_ = Lock::none;
    std::optional<std::vector<int>> access_group_;
    std::optional<std::vector<MPI_Request>> awaited_origins_;
};

} // namespace weft::ompi
