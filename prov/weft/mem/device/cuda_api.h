// The part of CUDA's driver API that weft calls, so that building needs no toolkit. The names and
// values are those of NVIDIA's reference manual, and are in every driver from 11.0 on.
#pragma once

#include <cstddef>
#include <cstdint>

#include "mem/device/driver.h"

namespace weft::device::cuda {

enum class Result : int {
    success = 0,
    out_of_memory = 2,
    not_initialized = 3,
    deinitialized = 4,
    already_mapped = 208
};

enum class Attribute : int {
    context = 1,
    memory_type = 2,
    sync_memops = 6,
    buffer_id = 7,
    is_managed = 8,
    device_ordinal = 9,
    is_legacy_ipc_capable = 10,
    range_start = 11,
    range_size = 12,
};

enum class MemoryType : unsigned { unknown = 0, host = 1, device = 2 };

inline constexpr unsigned stream_non_blocking = 1;
inline constexpr unsigned event_disable_timing = 2;
inline constexpr unsigned host_alloc_portable = 1;
inline constexpr unsigned ipc_lazy_enable_peer_access = 1;
inline constexpr int capture_mode_relaxed = 2;

using Handle = void*; // a CUcontext, a CUstream or a CUevent

// CUDA_MEMCPY2D
struct Copy2D {
    struct Side {
        std::size_t x;
        std::size_t y;
        MemoryType type;
        const void* host;
        const void* device;
        Handle array;
        std::size_t pitch;
    };

    Side from;
    Side to;
    std::size_t width;
    std::size_t height;
};
static_assert(sizeof(Copy2D) == 128 && sizeof(IpcHandle) == 64);

// A CUdeviceptr is a pointer here, which both 64-bit ABIs pass in the same way.
struct Api {
    Result (*cuInit)(unsigned flags);
    Result (*cuDriverGetVersion)(int* version);
    Result (*cuGetErrorName)(Result error, const char** name);
    Result (*cuDeviceGetCount)(int* count);
    Result (*cuDeviceGet)(int* device, int ordinal);
    Result (*cuDeviceGetName)(char* name, int size, int device);
    Result (*cuDevicePrimaryCtxRetain)(Handle* context, int device);
    Result (*cuDevicePrimaryCtxRelease_v2)(int device);
    Result (*cuCtxPushCurrent_v2)(Handle context);
    Result (*cuCtxPopCurrent_v2)(Handle* context);
    Result (*cuThreadExchangeStreamCaptureMode)(int* mode);
    Result (*cuPointerGetAttributes)(unsigned count, const Attribute* names, void* const* values,
                                     const void* address);
    Result (*cuPointerSetAttribute)(const void* value, Attribute name, const void* address);
    Result (*cuMemGetAddressRange_v2)(std::byte** start, std::size_t* size, const void* address);
    Result (*cuMemHostAlloc)(std::byte** start, std::size_t size, unsigned flags);
    Result (*cuMemFreeHost)(void* start);
    Result (*cuStreamCreate)(Handle* stream, unsigned flags);
    Result (*cuStreamSynchronize)(Handle stream);
    Result (*cuStreamDestroy_v2)(Handle stream);
    Result (*cuEventCreate)(Handle* event, unsigned flags);
    Result (*cuEventRecord)(Handle event, Handle stream);
    Result (*cuEventSynchronize)(Handle event);
    Result (*cuEventDestroy_v2)(Handle event);
    Result (*cuMemcpyDtoHAsync_v2)(void* to, const void* from, std::size_t size, Handle stream);
    Result (*cuMemcpyHtoDAsync_v2)(void* to, const void* from, std::size_t size, Handle stream);
    Result (*cuMemcpyDtoDAsync_v2)(void* to, const void* from, std::size_t size, Handle stream);
    Result (*cuMemcpy2DAsync_v2)(const Copy2D* copy, Handle stream);
    Result (*cuMemsetD8Async)(void* start, unsigned char value, std::size_t size, Handle stream);
    Result (*cuIpcGetMemHandle)(IpcHandle* handle, const void* start);
    Result (*cuIpcOpenMemHandle_v2)(std::byte** start, IpcHandle handle, unsigned flags);
    Result (*cuIpcCloseMemHandle)(const void* start);
};

} // namespace weft::device::cuda
