// Streams, events and copies.
#include "state.h"

#include <csignal>
#include <cstring>

void CUstream_st::run_until(std::uint64_t count)
{
    for (; finished < count && !queued.empty(); ++finished) {
        queued.front()();
        queued.pop_front();
    }
}

namespace stand_in {
namespace {

// One side of a copy.
struct Side {
    CUdeviceptr address;
    bool is_on_device;
    std::size_t pitch = 0;
};

Side on_host(const void* address)
{
    return {reinterpret_cast<CUdeviceptr>(address), false};
}

template <class Object>
Object& known(std::map<Object*, std::unique_ptr<Object>>& all, Object* handle)
{
    if (!all.contains(handle))
        undefined("a stream or an event is used after it has been destroyed");
    return *handle;
}

CUresult in_stream(CUstream handle, const std::function<CUresult(State&, CUstream_st&)>& call)
{
    return in_context([&](State& state, CUcontext context) {
        CUstream_st& stream = handle ? known(state.streams, handle) : context->null_stream;
        return stream.context == context ? call(state, stream) : CUDA_ERROR_INVALID_CONTEXT;
    });
}

CUresult with_event(CUevent handle, const std::function<CUresult(State&, CUevent_st&)>& call)
{
    return in_context([&](State& state, CUcontext context) {
        CUevent_st& event = known(state.events, handle);
        return event.context == context ? call(state, event) : CUDA_ERROR_INVALID_CONTEXT;
    });
}

// The null stream is the program's own.
CUresult wait_for(State& state, CUstream_st& stream, std::uint64_t count)
{
    stream.run_until(count);
    if (&stream == &stream.context->null_stream)
        return CUDA_SUCCESS;
    state.counts.strict_waits += is_capture_relaxed() ? 0 : 1;
    return state.trouble == StandInTrouble::failed_waits ? CUDA_ERROR_ILLEGAL_ADDRESS
                                                         : CUDA_SUCCESS;
}

// A copy from pageable memory takes its bytes at once, and one into it ends before it returns.
CUresult start_copy(CUstream handle, Side to, Side from, std::size_t width, std::size_t height = 1)
{
    return in_stream(handle, [&](State& state, CUstream_st& stream) {
        const auto span_of = [=](const Side& side) { return side.pitch * (height - 1) + width; };
        const auto is_known = [&](const Side& side) {
            return state.bytes_at(side.address, span_of(side)) != nullptr;
        };
        if (width == 0 || height == 0)
            return CUDA_SUCCESS;
        if ((to.is_on_device && !is_known(to)) || (from.is_on_device && !is_known(from)))
            return CUDA_ERROR_INVALID_VALUE;

        if (to.is_on_device && from.is_on_device && state.trouble == StandInTrouble::stop_in_copy)
            raise(SIGSTOP);

        std::vector<std::byte> taken;
        if (const auto* first = reinterpret_cast<const std::byte*>(from.address); !is_known(from))
            taken.assign(first, first + span_of(from));
        const bool is_to_pageable = !is_known(to);
        stream.queued.emplace_back([=, &state, taken = std::move(taken)] {
            const std::byte* source =
                taken.empty() ? state.bytes_at(from.address, span_of(from)) : taken.data();
            std::byte* target = is_to_pageable ? reinterpret_cast<std::byte*>(to.address)
                                               : state.bytes_at(to.address, span_of(to));
            if (!source || !target)
                undefined("memory is given up while a copy is under way");
            for (std::size_t row = 0; row < height; ++row)
                std::memmove(target + row * to.pitch, source + row * from.pitch, width);
        });
        if (handle)
            state.counts.most_queued = std::max(state.counts.most_queued, stream.queued.size());
        if (stream.is_blocking)
            stream.context->null_stream.run_all();
        if (is_to_pageable)
            stream.run_all();
        return CUDA_SUCCESS;
    });
}

} // namespace

void State::run_all_streams()
{
    for (CUctx_st& context : contexts)
        context.null_stream.run_all();
    for (const auto& [handle, stream] : streams)
        stream->run_all();
}

} // namespace stand_in

using namespace stand_in;

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's.
extern "C" {

CUresult cuStreamCreate(CUstream* handle, unsigned flags)
{
    return in_context([&](State& state, CUcontext context) {
        *handle = new CUstream_st{context, flags != CU_STREAM_NON_BLOCKING};
        state.streams[*handle].reset(*handle);
        return CUDA_SUCCESS;
    });
}

CUresult cuStreamSynchronize(CUstream handle)
{
    return in_stream(handle, [](State& state, CUstream_st& stream) {
        return wait_for(state, stream, UINT64_MAX);
    });
}

CUresult cuStreamDestroy_v2(CUstream handle)
{
    return in_stream(handle, [](State& state, CUstream_st& stream) {
        stream.run_all();
        for (const auto& [known_as, event] : state.events)
            event->stream = event->stream == &stream ? nullptr : event->stream;
        state.streams.erase(&stream);
        return CUDA_SUCCESS;
    });
}

CUresult cuEventCreate(CUevent* handle, unsigned)
{
    return in_context([&](State& state, CUcontext context) {
        *handle = new CUevent_st{context};
        state.events[*handle].reset(*handle);
        return CUDA_SUCCESS;
    });
}

CUresult cuEventRecord(CUevent event, CUstream handle)
{
    return in_stream(handle, [&](State& state, CUstream_st& stream) {
        if (known(state.events, event).context != stream.context)
            return CUDA_ERROR_INVALID_HANDLE;
        *event = {stream.context, &stream, stream.finished + stream.queued.size()};
        return CUDA_SUCCESS;
    });
}

CUresult cuEventSynchronize(CUevent handle)
{
    return with_event(handle, [](State& state, CUevent_st& event) {
        return event.stream ? wait_for(state, *event.stream, event.count) : CUDA_SUCCESS;
    });
}

// Each query lets one copy end, after it has answered.
CUresult cuEventQuery(CUevent handle)
{
    return with_event(handle, [](State&, CUevent_st& event) {
        if (!event.stream || event.stream->finished >= event.count)
            return CUDA_SUCCESS;
        event.stream->run_until(event.stream->finished + 1);
        return CUDA_ERROR_NOT_READY;
    });
}

CUresult cuEventDestroy_v2(CUevent handle)
{
    return with_event(handle, [](State& state, CUevent_st& event) {
        return state.events.erase(&event), CUDA_SUCCESS;
    });
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void* from, std::size_t size, CUstream stream)
{
    return start_copy(stream, {to, true}, on_host(from), size);
}

CUresult cuMemcpyDtoHAsync_v2(void* to, CUdeviceptr from, std::size_t size, CUstream stream)
{
    return start_copy(stream, on_host(to), {from, true}, size);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream)
{
    return start_copy(stream, {to, true}, {from, true}, size);
}

CUresult cuMemsetD8Async(CUdeviceptr start, unsigned char value, std::size_t size, CUstream stream)
{
    return cuMemcpyHtoDAsync_v2(start, std::vector<unsigned char>(size, value).data(), size,
                                stream);
}

// It takes an address that it does not know for the host's.
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, std::size_t size, CUstream stream)
{
    return start_copy(stream, {to, false}, {from, false}, size);
}

CUresult cuMemcpy2DAsync_v2(const CUDA_MEMCPY2D* copy, CUstream stream)
{
    const auto side = [](CUmemorytype type, const void* host, CUdeviceptr device, std::size_t pitch,
                         std::size_t x, std::size_t y) {
        const bool is_on_device = type == CU_MEMORYTYPE_DEVICE;
        return Side{(is_on_device ? device : on_host(host).address) + y * pitch + x, is_on_device,
                    pitch};
    };
    for (const std::size_t pitch : {copy->srcPitch, copy->dstPitch}) {
        if (pitch < copy->WidthInBytes || pitch > INT32_MAX)
            return CUDA_ERROR_INVALID_VALUE;
    }
    return start_copy(stream,
                      side(copy->dstMemoryType, copy->dstHost, copy->dstDevice, copy->dstPitch,
                           copy->dstXInBytes, copy->dstY),
                      side(copy->srcMemoryType, copy->srcHost, copy->srcDevice, copy->srcPitch,
                           copy->srcXInBytes, copy->srcY),
                      copy->WidthInBytes, copy->Height);
}

// It returns before its bytes have landed, unless the allocation's attribute forbids that.
CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void* from, std::size_t size)
{
    if (const CUresult result = cuMemcpyHtoDAsync_v2(to, from, size, nullptr))
        return result;
    return in_stream(nullptr, [&](State& state, CUstream_st& stream) {
        if (size > 0 && state.allocation_at(to)->second.has_synchronous_copies)
            stream.run_all();
        return CUDA_SUCCESS;
    });
}

CUresult cuMemcpyDtoH_v2(void* to, CUdeviceptr from, std::size_t size)
{
    const CUresult result = cuMemcpyDtoHAsync_v2(to, from, size, nullptr);
    return result == CUDA_SUCCESS ? cuStreamSynchronize(nullptr) : result;
}
}
// NOLINTEND(readability-identifier-naming)
