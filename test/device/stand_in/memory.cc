// Each kind of allocation, what the driver tells of a pointer, and sharing between processes.
#include "state.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstring>
#include <string>

namespace stand_in {
namespace {

using Kind = Allocation::Kind;

constexpr std::size_t device_size = std::size_t{64} << 30;

struct Handle {
    int process;
    int file;
    std::uint64_t id;
    CUdeviceptr start;
    std::size_t size;
    std::array<char, 32> unused;
};

std::size_t footprint(std::size_t size)
{
    return std::bit_ceil(std::max<std::size_t>(size, 256));
}

std::shared_ptr<std::byte> heap_bytes(std::size_t size)
{
    return {static_cast<std::byte*>(std::aligned_alloc(256, (size + 255) / 256 * 256)), std::free};
}

// The processor can reach managed and pinned memory, which is therefore at its own address.
CUresult allocate(Kind kind, CUdeviceptr* start, std::size_t size)
{
    return in_context([&](State& state, CUcontext context) {
        if (size == 0)
            return CUDA_ERROR_INVALID_VALUE;
        if (kind == Kind::pinned_host && size > page_size &&
            state.trouble == StandInTrouble::no_pinned_memory)
            return CUDA_ERROR_OUT_OF_MEMORY;
        const std::shared_ptr<std::byte> bytes = heap_bytes(size);
        *start = kind == Kind::managed || kind == Kind::pinned_host
                     ? reinterpret_cast<CUdeviceptr>(bytes.get())
                     : state.take_addresses(size);
        state.allocations[*start] = {
            kind, size, ++state.last_id, kind == Kind::pooled ? nullptr : context, context->device,
            bytes};
        state.counts.pinned_bytes += kind == Kind::pinned_host ? size : 0;
        return CUDA_SUCCESS;
    });
}

CUresult release(CUdeviceptr start)
{
    return in_context([&](State& state, CUcontext) {
        if (!state.allocations.contains(start))
            return CUDA_ERROR_INVALID_VALUE;
        if (state.allocations[start].kind != Kind::mapped) // Only freeing waits for the device.
            state.run_all_streams();
        state.erase(start);
        return CUDA_SUCCESS;
    });
}

// Gives the allocation the bytes of that file.
bool map_file(Allocation& allocation, int file)
{
    const std::size_t size = page_size + allocation.size;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (start == MAP_FAILED)
        return false;
    allocation.exported = {static_cast<Export*>(start), [size](Export* all) { munmap(all, size); }};
    allocation.bytes = {allocation.exported, static_cast<std::byte*>(start) + page_size};
    return true;
}

void tell(CUpointer_attribute name, void* value, CUdeviceptr start, const Allocation* allocation)
{
    const auto give = [&]<class T>(T known) { *static_cast<T*>(value) = allocation ? known : T{}; };
    const Allocation none{};
    const Allocation& of = allocation ? *allocation : none;
    switch (name) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return give(of.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return give(of.kind == Kind::pinned_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return give(unsigned{of.has_synchronous_copies});
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return give(of.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return give(unsigned{of.kind == Kind::managed});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return give(of.device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return give(unsigned{of.kind == Kind::plain});
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return give(start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return give(of.size);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return give(static_cast<void*>(nullptr));
    }
    undefined("an attribute that the stand-in lacks is asked for");
}

} // namespace

State::Allocations::value_type* State::allocation_at(CUdeviceptr address)
{
    auto found = allocations.upper_bound(address);
    if (found == allocations.begin())
        return nullptr;
    --found;
    return address - found->first < found->second.size ? &*found : nullptr;
}

std::byte* State::bytes_at(CUdeviceptr address, std::size_t size)
{
    const auto* found = allocation_at(address);
    if (!found || size > found->second.size - (address - found->first))
        return nullptr;
    if (found->second.kind == Kind::imported && found->second.exported->is_freed)
        undefined("an import is used after its owner has freed it");
    return found->second.bytes.get() + (address - found->first);
}

CUdeviceptr State::take_addresses(std::size_t size)
{
    const auto [first, last] = freed_addresses.equal_range(footprint(size));
    if (first != last)
        return freed_addresses.extract(std::prev(last)).mapped();
    return (unused += footprint(size)) - footprint(size);
}

void State::give_addresses(CUdeviceptr start, std::size_t size)
{
    freed_addresses.emplace(footprint(size), start);
}

void State::erase(CUdeviceptr start)
{
    const Allocation gone = allocations.extract(start).mapped();
    if (gone.kind == Kind::pinned_host)
        counts.pinned_bytes -= gone.size;
    else if (gone.kind != Kind::managed && gone.kind != Kind::mapped)
        give_addresses(start, gone.size);

    if (gone.kind == Kind::imported) {
        --gone.exported->importers;
        --counts.open;
    } else if (gone.exported) {
        gone.exported->is_freed = true;
        close(gone.file);
        freed_exports.emplace_back(gone.exported, gone.size);
    }
    std::erase_if(freed_exports, [](const auto& old) { return old.first->importers == 0; });
}

} // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

CUresult cuMemAlloc_v2(CUdeviceptr* start, std::size_t size)
{
    return allocate(Kind::plain, start, size);
}

CUresult cuMemAllocManaged(CUdeviceptr* start, std::size_t size, unsigned)
{
    return allocate(Kind::managed, start, size);
}

CUresult cuMemAllocAsync(CUdeviceptr* start, std::size_t size, CUstream)
{
    return allocate(Kind::pooled, start, size);
}

CUresult cuMemHostAlloc(void** start, std::size_t size, unsigned)
{
    return allocate(Kind::pinned_host, reinterpret_cast<CUdeviceptr*>(start), size);
}

CUresult cuMemFree_v2(CUdeviceptr start)
{
    return release(start);
}

CUresult cuMemFreeHost(void* start)
{
    return release(reinterpret_cast<CUdeviceptr>(start));
}

// Freed memory comes back only when no other process has it open.
CUresult cuMemGetInfo_v2(std::size_t* free, std::size_t* total)
{
    return in_context([&](State& state, CUcontext) {
        *free = *total = device_size;
        for (const auto& [start, allocation] : state.allocations)
            *free -= allocation.kind == Kind::pinned_host ? 0 : allocation.size;
        for (const auto& [exported, size] : state.freed_exports)
            *free -= exported->importers > 0 ? size : 0;
        return CUDA_SUCCESS;
    });
}

// ---- Virtual memory, as far as one mapping fills its reservation. A handle is its device plus
// one.

CUresult cuMemAddressReserve(CUdeviceptr* start, std::size_t size, std::size_t, CUdeviceptr,
                             unsigned long long)
{
    return started([&](State& state) { return *start = state.take_addresses(size), CUDA_SUCCESS; });
}

CUresult cuMemAddressFree(CUdeviceptr start, std::size_t size)
{
    return started([&](State& state) { return state.give_addresses(start, size), CUDA_SUCCESS; });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t,
                     const CUmemAllocationProp* properties, unsigned long long)
{
    *handle = properties->location.id + 1;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle)
{
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, std::size_t size, std::size_t,
                  CUmemGenericAllocationHandle handle, unsigned long long)
{
    return started([&](State& state) {
        state.allocations[start] = {
            Kind::mapped,    size, ++state.last_id, nullptr, static_cast<CUdevice>(handle - 1),
            heap_bytes(size)};
        return CUDA_SUCCESS;
    });
}

CUresult cuMemSetAccess(CUdeviceptr, std::size_t, const CUmemAccessDesc*, std::size_t)
{
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, std::size_t)
{
    return release(start);
}

// ---- Pointers

CUresult cuPointerGetAttributes(unsigned count, const CUpointer_attribute* names, void** values,
                                CUdeviceptr address)
{
    return started([&](State& state) {
        if (state.trouble == StandInTrouble::failed_queries)
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        const auto* found = state.allocation_at(address);
        for (unsigned i = 0; i < count; ++i)
            tell(names[i], values[i], found ? found->first : 0, found ? &found->second : nullptr);
        return CUDA_SUCCESS;
    });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute name, CUdeviceptr address)
{
    return started([&](State& state) {
        const auto* found = state.allocation_at(address);
        if (found)
            tell(name, value, found->first, &found->second);
        return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    });
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute name, CUdeviceptr address)
{
    return in_context([&](State& state, CUcontext) {
        auto* found = state.allocation_at(address);
        if (!found || name != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
            return CUDA_ERROR_INVALID_VALUE;
        if (found->second.kind == Kind::mapped)
            return CUDA_ERROR_NOT_SUPPORTED;
        found->second.has_synchronous_copies = *static_cast<const unsigned*>(value) != 0;
        return CUDA_SUCCESS;
    });
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr* start, std::size_t* size, CUdeviceptr address)
{
    return in_context([&](State& state, CUcontext) {
        const auto* found = state.allocation_at(address);
        if (!found)
            return CUDA_ERROR_NOT_FOUND;
        *start = found->first;
        *size = found->second.size;
        return CUDA_SUCCESS;
    });
}

// ---- Between processes

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr start)
{
    return in_context([&](State& state, CUcontext context) {
        const auto found = state.allocations.find(start);
        if (found == state.allocations.end() || found->second.kind != Kind::plain)
            return CUDA_ERROR_INVALID_VALUE;
        Allocation& allocation = found->second;
        if (allocation.context != context)
            return CUDA_ERROR_INVALID_CONTEXT;
        if (!allocation.exported) {
            const std::shared_ptr<std::byte> contents = allocation.bytes;
            allocation.file = memfd_create("cuda-stand-in", MFD_CLOEXEC);
            if (ftruncate(allocation.file, static_cast<off_t>(page_size + allocation.size)) != 0 ||
                !map_file(allocation, allocation.file))
                return CUDA_ERROR_OUT_OF_MEMORY;
            allocation.exported->id = allocation.id;
            std::memcpy(allocation.bytes.get(), contents.get(), allocation.size);
        }
        *handle = std::bit_cast<CUipcMemHandle>(
            Handle{getpid(), allocation.file, allocation.id, start, allocation.size, {}});
        return CUDA_SUCCESS;
    });
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* start, CUipcMemHandle given, unsigned flags)
{
    return in_context([&](State& state, CUcontext context) {
        const auto handle = std::bit_cast<Handle>(given);
        if (flags != CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
            return CUDA_ERROR_INVALID_VALUE;
        if (handle.process == getpid())
            return CUDA_ERROR_INVALID_CONTEXT;
        const std::pair origin{handle.process, handle.start};
        for (auto& [address, open] : state.allocations) {
            if (open.kind != Kind::imported || open.origin != origin ||
                open.context->device != context->device)
                continue;
            // One context of a device may have it, and none beside an older one of that address.
            if (open.context != context || open.exported->id != handle.id)
                return CUDA_ERROR_ALREADY_MAPPED;
            ++open.references;
            return *start = address, CUDA_SUCCESS;
        }

        Allocation import{Kind::imported, handle.size,     ++state.last_id,
                          context,        context->device, {}};
        const std::string path =
            "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
        const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
        const bool is_mapped =
            lseek(file, 0, SEEK_END) == static_cast<off_t>(page_size + handle.size) &&
            map_file(import, file);
        close(file);
        if (!is_mapped || import.exported->id != handle.id)
            return CUDA_ERROR_INVALID_HANDLE;
        ++import.exported->importers;
        import.references = 1;
        import.origin = origin;
        state.allocations[*start = state.take_addresses(handle.size)] = import;
        ++state.counts.opened;
        ++state.counts.open;
        return CUDA_SUCCESS;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr start)
{
    return in_context([&](State& state, CUcontext context) {
        const auto found = state.allocations.find(start);
        if (found == state.allocations.end() || found->second.kind != Kind::imported)
            return CUDA_ERROR_INVALID_VALUE;
        if (found->second.context != context)
            return CUDA_ERROR_INVALID_CONTEXT;
        if (--found->second.references == 0)
            state.erase(start);
        return CUDA_SUCCESS;
    });
}
}
// NOLINTEND(readability-identifier-naming)
