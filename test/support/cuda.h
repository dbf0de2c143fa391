// The calls of CUDA's driver API that the tests make and that device/stand_in/ provides, as
// NVIDIA's reference manual has them. No test links to a driver: CUDA(name) finds a call in
// whichever libcuda.so.1 the loader comes to first.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

#define CUDA(name) reinterpret_cast<decltype(&::name)>(dlsym(cuda_library(), #name))

inline void* cuda_library()
{
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    return library;
}

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
enum CUresult : int {
    CUDA_SUCCESS = 0,
    CUDA_ERROR_INVALID_VALUE = 1,
    CUDA_ERROR_OUT_OF_MEMORY = 2,
    CUDA_ERROR_NOT_INITIALIZED = 3,
    CUDA_ERROR_NO_DEVICE = 100,
    CUDA_ERROR_INVALID_DEVICE = 101,
    CUDA_ERROR_INVALID_CONTEXT = 201,
    CUDA_ERROR_ALREADY_MAPPED = 208,
    CUDA_ERROR_INVALID_HANDLE = 400,
    CUDA_ERROR_NOT_FOUND = 500,
    CUDA_ERROR_NOT_READY = 600,
    CUDA_ERROR_ILLEGAL_ADDRESS = 700,
    CUDA_ERROR_NOT_SUPPORTED = 801,
};

enum CUpointer_attribute : int {
    CU_POINTER_ATTRIBUTE_CONTEXT = 1,
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    CU_POINTER_ATTRIBUTE_SYNC_MEMOPS = 6,
    CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8,
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE = 10,
    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR = 11,
    CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE = 17,
};

enum CUmemorytype : unsigned { CU_MEMORYTYPE_HOST = 1, CU_MEMORYTYPE_DEVICE = 2 };

inline constexpr unsigned CU_STREAM_NON_BLOCKING = 1;
inline constexpr unsigned CU_MEM_ATTACH_GLOBAL = 1;
inline constexpr unsigned CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS = 1;

using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUmemGenericAllocationHandle = unsigned long long;
using CUcontext = struct CUctx_st*;
using CUstream = struct CUstream_st*;
using CUevent = struct CUevent_st*;

struct CUipcMemHandle {
    char reserved[64];
};

struct CUmemLocation {
    int type; // 1 for a device
    int id;
};

struct CUmemAllocationProp {
    int type; // 1 for pinned
    int requestedHandleTypes;
    CUmemLocation location;
    void* win32HandleMetaData;
    unsigned char allocFlags[8];
};

struct CUmemAccessDesc {
    CUmemLocation location;
    int flags; // 3 to read and write
};

struct CUDA_MEMCPY2D {
    std::size_t srcXInBytes, srcY;
    CUmemorytype srcMemoryType;
    const void* srcHost;
    CUdeviceptr srcDevice;
    void* srcArray;
    std::size_t srcPitch;
    std::size_t dstXInBytes, dstY;
    CUmemorytype dstMemoryType;
    void* dstHost;
    CUdeviceptr dstDevice;
    void* dstArray;
    std::size_t dstPitch;
    std::size_t WidthInBytes, Height;
};

extern "C" {
#pragma GCC visibility push(default)
CUresult cuInit(unsigned flags);
CUresult cuDeviceGetName(char* name, int size, CUdevice device);
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device);
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device);
CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
CUresult cuCtxGetCurrent(CUcontext* context);
CUresult cuCtxPushCurrent_v2(CUcontext context);
CUresult cuCtxPopCurrent_v2(CUcontext* context);
CUresult cuStreamSynchronize(CUstream stream);

CUresult cuMemGetInfo_v2(std::size_t* free, std::size_t* total);
CUresult cuMemAlloc_v2(CUdeviceptr* start, std::size_t size);
CUresult cuMemAllocManaged(CUdeviceptr* start, std::size_t size, unsigned flags);
CUresult cuMemAllocAsync(CUdeviceptr* start, std::size_t size, CUstream stream);
CUresult cuMemFree_v2(CUdeviceptr start);
CUresult cuMemHostAlloc(void** start, std::size_t size, unsigned flags);
CUresult cuMemFreeHost(void* start);
CUresult cuMemAddressReserve(CUdeviceptr* start, std::size_t size, std::size_t alignment,
                             CUdeviceptr wanted, unsigned long long flags);
CUresult cuMemAddressFree(CUdeviceptr start, std::size_t size);
CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t size,
                     const CUmemAllocationProp* properties, unsigned long long flags);
CUresult cuMemRelease(CUmemGenericAllocationHandle handle);
CUresult cuMemMap(CUdeviceptr start, std::size_t size, std::size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags);
CUresult cuMemUnmap(CUdeviceptr start, std::size_t size);
CUresult cuMemSetAccess(CUdeviceptr start, std::size_t size, const CUmemAccessDesc* access,
                        std::size_t count);

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, std::size_t size);
CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, std::size_t size);
CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, std::size_t size, CUstream stream);

CUresult cuIpcGetMemHandle(CUipcMemHandle* handle, CUdeviceptr start);
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr* start, CUipcMemHandle handle, unsigned flags);
CUresult cuIpcCloseMemHandle(CUdeviceptr start);

// Only the stand-in has these two, each for the calling process.
struct StandInCounts {
    std::size_t opened;       // imports, ever
    std::size_t open;         // of those, now
    std::size_t pinned_bytes; // now
    std::size_t most_queued;  // copies that have been under way in one stream at once
    std::size_t strict_waits; // that would have broken another thread's capture of a graph
};
StandInCounts stand_in_counts();
enum class StandInTrouble {
    none,
    stop_in_copy,     // The process stops before a copy between devices runs.
    no_pinned_memory, // of more than a page
    failed_queries,   // as after a kernel has crashed
    failed_waits,     // the same
};
void stand_in_cause(StandInTrouble trouble);
#pragma GCC visibility pop
}
// NOLINTEND(readability-identifier-naming)
