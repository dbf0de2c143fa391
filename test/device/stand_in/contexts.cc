// Starting, devices and contexts.
#include "state.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace stand_in {
namespace {

constexpr std::size_t address_space = std::size_t{1} << 37;

// Neither is ever destroyed, since weft may call at exit.
std::mutex& the_lock = *new std::mutex;
State& the_state = *new State;

thread_local std::array<CUcontext, 16> context_stack;
thread_local std::size_t context_depth = 0;
thread_local int capture_mode = 0;

CUresult for_device(CUdevice device, const std::function<void(State&)>& call)
{
    return started([&](State& state) {
        if (device < 0 || device >= device_count)
            return CUDA_ERROR_INVALID_DEVICE;
        call(state);
        return CUDA_SUCCESS;
    });
}

CUcontext primary_context(State& state, CUdevice device)
{
    return &*std::next(state.contexts.begin(), device);
}

CUcontext add_context(State& state, CUdevice device)
{
    CUctx_st& context = state.contexts.emplace_back();
    context.device = device;
    return &context;
}

} // namespace

void undefined(const char* what)
{
    std::fprintf(stderr, "CUDA stand-in: %s, which is undefined\n", what);
    std::abort();
}

CUcontext current_context()
{
    return context_depth > 0 ? context_stack[context_depth - 1] : nullptr;
}

bool is_capture_relaxed()
{
    return capture_mode == 2;
}

// The child of a process that has started the driver cannot use it, and may find the lock taken.
CUresult started(const std::function<CUresult(State&)>& call)
{
    if (__atomic_load_n(&the_state.process, __ATOMIC_ACQUIRE) != getpid())
        return CUDA_ERROR_NOT_INITIALIZED;
    const std::lock_guard lock{the_lock};
    return call(the_state);
}

CUresult in_context(const std::function<CUresult(State&, CUcontext)>& call)
{
    return started([&](State& state) {
        return current_context() ? call(state, current_context()) : CUDA_ERROR_INVALID_CONTEXT;
    });
}

} // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

CUresult cuInit(unsigned)
{
    if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); visible && !*visible)
        return CUDA_ERROR_NO_DEVICE;
    if (const int process = __atomic_load_n(&the_state.process, __ATOMIC_ACQUIRE))
        return process == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
    const std::lock_guard lock{the_lock};
    if (the_state.process != 0)
        return CUDA_SUCCESS;
    void* space = mmap(nullptr, address_space, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (space == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    the_state.lowest = the_state.unused = reinterpret_cast<CUdeviceptr>(space);
    for (CUdevice device = 0; device < device_count; ++device)
        add_context(the_state, device);
    __atomic_store_n(&the_state.process, getpid(), __ATOMIC_RELEASE);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version)
{
    *version = 12000;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name)
{
#define NAME(value)                                                                                \
    if (error == (value))                                                                          \
    return *name = #value, CUDA_SUCCESS
    NAME(CUDA_ERROR_INVALID_VALUE);
    NAME(CUDA_ERROR_OUT_OF_MEMORY);
    NAME(CUDA_ERROR_NOT_INITIALIZED);
    NAME(CUDA_ERROR_NO_DEVICE);
    NAME(CUDA_ERROR_INVALID_CONTEXT);
    NAME(CUDA_ERROR_ALREADY_MAPPED);
    NAME(CUDA_ERROR_INVALID_HANDLE);
    NAME(CUDA_ERROR_ILLEGAL_ADDRESS);
#undef NAME
    *name = nullptr;
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count)
{
    return for_device(0, [&](State&) { *count = device_count; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal)
{
    return for_device(ordinal, [&](State&) { *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device)
{
    return for_device(device, [&](State&) { std::snprintf(name, size, "stand-in %d", device); });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device)
{
    return for_device(device, [&](State& state) { *context = primary_context(state, device); });
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device)
{
    return for_device(device, [](State&) {});
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device)
{
    return for_device(device, [&](State& state) {
        CUcontext context = primary_context(state, device);
        const auto is_its = [&](const auto& entry) { return entry.second->context == context; };
        std::erase_if(state.events, is_its);
        std::erase_if(state.streams, is_its);
        context->null_stream.queued.clear();
        for (auto next = state.allocations.begin(); next != state.allocations.end();) {
            if (const auto& [start, allocation] = *next++; allocation.context == context)
                state.erase(start);
        }
    });
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device)
{
    const CUresult result =
        for_device(device, [&](State& state) { *context = add_context(state, device); });
    return result == CUDA_SUCCESS ? cuCtxPushCurrent_v2(*context) : result;
}

CUresult cuCtxGetCurrent(CUcontext* context)
{
    return for_device(0, [&](State&) { *context = current_context(); });
}

CUresult cuCtxGetDevice(CUdevice* device)
{
    return in_context(
        [&](State&, CUcontext context) { return *device = context->device, CUDA_SUCCESS; });
}

CUresult cuCtxPushCurrent_v2(CUcontext context)
{
    if (!context)
        return CUDA_ERROR_INVALID_CONTEXT;
    return for_device(0, [&](State&) { context_stack.at(context_depth++) = context; });
}

CUresult cuCtxPopCurrent_v2(CUcontext* context)
{
    return in_context([&](State&, CUcontext popped) {
        --context_depth;
        if (context)
            *context = popped;
        return CUDA_SUCCESS;
    });
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    cuCtxPopCurrent_v2(nullptr);
    return context ? cuCtxPushCurrent_v2(context) : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(int* mode)
{
    std::swap(*mode, capture_mode);
    return CUDA_SUCCESS;
}

void stand_in_cause(StandInTrouble trouble)
{
    const std::lock_guard lock{the_lock};
    the_state.trouble = trouble;
}

StandInCounts stand_in_counts()
{
    const std::lock_guard lock{the_lock};
    return the_state.counts;
}
}
// NOLINTEND(readability-identifier-naming)
