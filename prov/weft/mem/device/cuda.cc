#include "mem/device/cuda.h"

#include <dlfcn.h>

#include <vector>

#include "base/os/fork_handler.h"
#include "base/os/no_cancel.h"
#include "mem/device/cuda_api.h"

namespace weft::device::cuda {
namespace {

constexpr const char* library_name = "libcuda.so.1";

constinit Api api{}; // Written once, with forks blocked.

Api find_calls()
{
    // It is never closed, since it starts threads of its own.
    void* library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        throw Error(ENODEV, "the CUDA driver cannot be loaded (", printable(dlerror()), ")");
    Api found{};
    const auto find = [&]<class Call>(Call& call, const char* name) {
        if (!(call = reinterpret_cast<Call>(dlsym(library, name))))
            throw Error(ENODEV, library_name, " lacks ", name, "; weft needs CUDA 11 or later");
    };
#define FIND(name) find(found.name, #name)
    FIND(cuInit);
    FIND(cuDriverGetVersion);
    FIND(cuGetErrorName);
    FIND(cuDeviceGetCount);
    FIND(cuDeviceGet);
    FIND(cuDeviceGetName);
    FIND(cuDevicePrimaryCtxRetain);
    FIND(cuDevicePrimaryCtxRelease_v2);
    FIND(cuCtxPushCurrent_v2);
    FIND(cuCtxPopCurrent_v2);
    FIND(cuThreadExchangeStreamCaptureMode);
    FIND(cuPointerGetAttributes);
    FIND(cuPointerSetAttribute);
    FIND(cuMemGetAddressRange_v2);
    FIND(cuMemHostAlloc);
    FIND(cuMemFreeHost);
    FIND(cuStreamCreate);
    FIND(cuStreamSynchronize);
    FIND(cuStreamDestroy_v2);
    FIND(cuEventCreate);
    FIND(cuEventRecord);
    FIND(cuEventSynchronize);
    FIND(cuEventDestroy_v2);
    FIND(cuMemcpyDtoHAsync_v2);
    FIND(cuMemcpyHtoDAsync_v2);
    FIND(cuMemcpyDtoDAsync_v2);
    FIND(cuMemcpy2DAsync_v2);
    FIND(cuMemsetD8Async);
    FIND(cuIpcGetMemHandle);
    FIND(cuIpcOpenMemHandle_v2);
    FIND(cuIpcCloseMemHandle);
#undef FIND
    return found;
}

void check(Result result, std::string_view attempt)
{
    if (result == Result::success)
        return;
    const char* name = nullptr;
    api.cuGetErrorName(result, &name);
    const int code = result == Result::out_of_memory    ? ENOMEM
                     : result == Result::already_mapped ? EBUSY
                                                        : EFAULT;
    throw Fault(code, "CUDA cannot ", attempt, " (",
                name ? name : concat("error ", static_cast<int>(result)), ")");
}

// Lends the calling thread to a context.
class Current : NonMovable {
public:
    explicit Current(Handle context) noexcept : pushed_(api.cuCtxPushCurrent_v2(context))
    {
        // Or a wait would break a graph that another thread is capturing.
        api.cuThreadExchangeStreamCaptureMode(&capture_mode_);
    }
    ~Current()
    {
        api.cuThreadExchangeStreamCaptureMode(&capture_mode_);
        if (Handle popped = nullptr; *this)
            api.cuCtxPopCurrent_v2(&popped);
    }

    explicit operator bool() const { return pushed_ == Result::success; }

    template <class... Parameters>
    void call(std::string_view attempt, Result (*function)(Parameters...),
              std::type_identity_t<Parameters>... arguments) const
    {
        check(pushed_, "enter the buffer's context");
        check(function(arguments...), attempt);
    }

private:
    NoCancel no_cancel_; // The driver makes system calls.
    Result pushed_;
    int capture_mode_ = capture_mode_relaxed;
};

std::optional<Allocation> find_allocation(const void* address)
{
    using enum Attribute;
    Allocation found{};
    MemoryType type{};
    std::byte* start = nullptr;
    std::size_t size = 0;
    // The manual does not say how wide a boolean is.
    std::uint64_t managed = 0;
    std::uint64_t exportable = 0;
    static constexpr std::array names{context,     memory_type, buffer_id,  device_ordinal,
                                      range_start, range_size,  is_managed, is_legacy_ipc_capable};
    const std::array<void*, names.size()> values{&found.context, &type, &found.id, &found.ordinal,
                                                 &start,         &size, &managed,  &exportable};
    const Result result =
        api.cuPointerGetAttributes(names.size(), names.data(), values.data(), address);
    // At exit, and in a forked child, no device memory is left.
    if (result == Result::deinitialized || result == Result::not_initialized)
        return std::nullopt;
    check(result, "tell where the buffer is");
    if (type == MemoryType::unknown && managed == 0)
        return std::nullopt;

    // Neither a null context nor the type of managed memory means that it is the host's.
    found.kind = managed != 0               ? Allocation::Kind::staged
                 : type == MemoryType::host ? Allocation::Kind::pinned_host
                 : exportable != 0          ? Allocation::Kind::exportable
                                            : Allocation::Kind::staged;
    found.memory = {start, size};
    return found;
}

class CudaStream final : public Stream {
public:
    CudaStream(Handle context, std::size_t pinned_size) : context_(context)
    {
        std::byte* start = nullptr;
        Current{context_}.call("allocate pinned memory", api.cuMemHostAlloc, &start, pinned_size,
                               host_alloc_portable);
        pinned_ = {start, pinned_size};
        pinned_id_ = id_of_pinned();
    }

    // Programs reset the device before MPI_Finalize, and these handles then dangle.
    ~CudaStream() override
    {
        if (!is_alive())
            return;
        const Current current{context_};
        if (stream_) {
            api.cuStreamSynchronize(stream_);
            api.cuStreamDestroy_v2(stream_);
        }
        for (Handle event : events_)
            api.cuEventDestroy_v2(event);
        api.cuMemFreeHost(pinned_.data());
    }

    void open(std::size_t events)
    {
        const Current current{context_};
        current.call("create a stream", api.cuStreamCreate, &stream_, stream_non_blocking);
        events_.reserve(events);
        for (Handle event = nullptr; events_.size() < events; events_.push_back(event))
            current.call("create an event", api.cuEventCreate, &event, event_disable_timing);
    }

    MutableBytes pinned() const override { return pinned_; }
    bool is_alive() const noexcept override { return id_of_pinned() == pinned_id_; }

    void copy(Direction direction, std::byte* to, const std::byte* from, std::size_t size) override
    {
        const auto call = direction == Direction::to_host     ? api.cuMemcpyDtoHAsync_v2
                          : direction == Direction::to_device ? api.cuMemcpyHtoDAsync_v2
                                                              : api.cuMemcpyDtoDAsync_v2;
        Current{context_}.call("copy the buffer", call, to, from, size, stream_);
    }
    void copy(Direction direction, Rows<std::byte> to, Rows<const std::byte> from,
              std::size_t width, std::size_t height) override
    {
        // The driver looks only at the address that goes with the type.
        const auto side = [](auto rows, bool is_host) {
            const MemoryType type = is_host ? MemoryType::host : MemoryType::device;
            return Copy2D::Side{0, 0, type, rows.start, rows.start, nullptr, rows.pitch};
        };
        const Copy2D copy{side(from, direction == Direction::to_device),
                          side(to, direction == Direction::to_host), width, height};
        Current{context_}.call("copy the buffer", api.cuMemcpy2DAsync_v2, &copy, stream_);
    }
    void clear(MutableBytes on_device) override
    {
        Current{context_}.call("clear the buffer", api.cuMemsetD8Async, on_device.data(), 0,
                               on_device.size(), stream_);
    }
    void record(std::size_t event) override
    {
        Current{context_}.call("record an event", api.cuEventRecord, events_[event], stream_);
    }
    void await(std::size_t event) override
    {
        Current{context_}.call("finish a copy", api.cuEventSynchronize, events_[event]);
    }
    void synchronize() override
    {
        Current{context_}.call("finish a copy", api.cuStreamSynchronize, stream_);
    }

private:
    // 0 if it is gone.
    std::uint64_t id_of_pinned() const noexcept
    {
        constexpr Attribute name = Attribute::buffer_id;
        std::uint64_t id = 0;
        void* const value = &id;
        return api.cuPointerGetAttributes(1, &name, &value, pinned_.data()) == Result::success ? id
                                                                                               : 0;
    }

    Handle context_;
    MutableBytes pinned_;
    std::uint64_t pinned_id_;
    Handle stream_ = nullptr;
    std::vector<Handle> events_;
};

class CudaContext final : public Context {
public:
    // Pools and virtual memory belong to a device, and not to a context.
    explicit CudaContext(const Allocation& allocation) : handle_(allocation.context)
    {
        if (handle_)
            return;
        int device = 0;
        check(api.cuDeviceGet(&device, allocation.ordinal), "find the buffer's device");
        check(api.cuDevicePrimaryCtxRetain(&handle_, device), "open the device's context");
        retained_ = device;
    }
    ~CudaContext() override
    {
        if (retained_)
            api.cuDevicePrimaryCtxRelease_v2(*retained_);
    }

    std::unique_ptr<Stream> open_stream(std::size_t events, std::size_t pinned_size) override
    {
        auto stream = std::make_unique<CudaStream>(handle_, pinned_size);
        stream->open(events);
        return stream;
    }

    void make_copies_synchronous(const void* address) noexcept override
    {
        constexpr unsigned yes = 1; // Virtual memory refuses it.
        if (const Current current{handle_}; current)
            api.cuPointerSetAttribute(&yes, Attribute::sync_memops, address);
    }

    IpcHandle export_allocation(const Allocation& allocation) override
    {
        IpcHandle handle{};
        Current{handle_}.call("export an allocation", api.cuIpcGetMemHandle, &handle,
                              allocation.memory.data());
        return handle;
    }

    MutableBytes open_import(const IpcHandle& handle) override
    {
        const Current current{handle_};
        std::byte* start = nullptr;
        current.call("open a peer's allocation", api.cuIpcOpenMemHandle_v2, &start, handle,
                     ipc_lazy_enable_peer_access);
        // Its size comes from the driver, since the peer could say anything.
        std::byte* mapped = nullptr;
        std::size_t size = 0;
        if (const Result result = api.cuMemGetAddressRange_v2(&mapped, &size, start);
            result != Result::success) {
            api.cuIpcCloseMemHandle(start);
            check(result, "measure a peer's allocation");
        }
        return {start, mapped + size};
    }

    void close_import(MutableBytes memory) noexcept override
    {
        if (const Current current{handle_}; current)
            api.cuIpcCloseMemHandle(memory.data());
    }

private:
    Handle handle_;
    std::optional<int> retained_;
};

class CudaDriver final : public Driver {
public:
    std::string description() const override
    {
        int version = 0;
        int count = 0;
        check(api.cuDriverGetVersion(&version), "tell its version");
        check(api.cuDeviceGetCount(&count), "count its devices");
        std::string text = concat("CUDA ", version / 1000, ".", version % 1000 / 10);
        for (int ordinal = 0; ordinal < count; ++ordinal) {
            int device = 0;
            std::array<char, 128> name{};
            check(api.cuDeviceGet(&device, ordinal), "find a device");
            check(api.cuDeviceGetName(name.data(), name.size() - 1, device), "name a device");
            append_item(text, printable(name.data()));
        }
        return text;
    }

    std::optional<Allocation> allocation_at(const void* address) const override
    {
        return find_allocation(address);
    }

    std::unique_ptr<Context> context_of(const Allocation& allocation) const override
    {
        const NoCancel no_cancel;
        return std::make_unique<CudaContext>(allocation);
    }
};

} // namespace

const Driver& load()
{
    static constinit const CudaDriver driver;
    static constinit std::atomic<bool> is_loaded{false};
    if (!is_loaded) {
        const Api found = find_calls();
        const auto no_forks = ForkHandler::block_forks();
        if (!is_loaded)
            api = found;
        is_loaded = true;
    }
    // Each time, since it fails in the child of a process that has started it.
    check(api.cuInit(0), "start");
    int count = 0;
    check(api.cuDeviceGetCount(&count), "count its devices");
    if (count == 0)
        throw Error(ENODEV, "CUDA finds no device");
    return driver;
}

} // namespace weft::device::cuda
