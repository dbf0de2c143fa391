// A stand-in for libcuda.so.1 with two devices, written from NVIDIA's reference manual. It takes
// every liberty that the manual gives a driver:
//
// - A device pointer faults when the processor follows it.
// - A copy does not happen until somebody waits for it.
// - A freed address is the next to be handed out.
// - A call fails unless the right context is current.
//
// What the manual leaves undefined ends the process, with a message.
#pragma once

#include "support/cuda.h"

#include <atomic>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
struct CUstream_st {
    // Runs copies until that many have run in all.
    void run_until(std::uint64_t count);
    void run_all() { run_until(finished + queued.size()); }

    CUcontext context;
    bool is_blocking = false; // so it takes turns with the null stream
    std::uint64_t finished = 0;
    std::deque<std::function<void()>> queued{};
};

struct CUevent_st {
    CUcontext context;
    CUstream stream = nullptr;
    std::uint64_t count = 0;
};

struct CUctx_st {
    CUdevice device;
    CUstream_st null_stream{this};
};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

inline constexpr int device_count = 2;
inline constexpr std::size_t page_size = 4096;

// At the start of the file behind an allocation that has been exported.
struct Export {
    std::uint64_t id;
    std::atomic<int> importers;
    std::atomic<bool> is_freed;
};

struct Allocation {
    enum class Kind { plain, pooled, mapped, managed, pinned_host, imported };

    Kind kind;
    std::size_t size;
    std::uint64_t id;
    CUcontext context; // null for pooled and mapped memory
    CUdevice device;
    std::shared_ptr<std::byte> bytes;
    bool has_synchronous_copies = false;
    std::shared_ptr<Export> exported{};
    int file = -1;      // of one that has been exported
    int references = 0; // of an import
    // Of an import: the exporter's process, and its address there.
    std::pair<int, CUdeviceptr> origin{};
};

struct State {
    using Allocations = std::map<CUdeviceptr, Allocation>;

    // Null unless the address lies in one.
    Allocations::value_type* allocation_at(CUdeviceptr address);
    // Null unless all of the range lies in one.
    std::byte* bytes_at(CUdeviceptr address, std::size_t size);
    CUdeviceptr take_addresses(std::size_t size);
    void give_addresses(CUdeviceptr start, std::size_t size);
    void erase(CUdeviceptr start);
    void run_all_streams();

    int process = 0; // that has called cuInit
    std::uint64_t last_id = 0;
    CUdeviceptr lowest = 0;
    CUdeviceptr unused = 0;
    std::multimap<std::size_t, CUdeviceptr> freed_addresses;
    Allocations allocations;
    // What has been freed while it was exported, with its size.
    std::vector<std::pair<std::shared_ptr<Export>, std::size_t>> freed_exports;
    std::list<CUctx_st> contexts; // The primary ones come first.
    std::map<CUstream, std::unique_ptr<CUstream_st>> streams;
    std::map<CUevent, std::unique_ptr<CUevent_st>> events;
    StandInCounts counts{};
    StandInTrouble trouble = StandInTrouble::none;
};

[[noreturn]] void undefined(const char* what);

// Null if this thread has none.
CUcontext current_context();

bool is_capture_relaxed();

// Each runs a call under the one lock. The second also needs a current context.
CUresult started(const std::function<CUresult(State&)>& call);
CUresult in_context(const std::function<CUresult(State&, CUcontext)>& call);

} // namespace stand_in
