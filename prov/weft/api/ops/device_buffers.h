// Operations on device memory. Each gets a ContextWrapper, which owns its device buffers.
//
// Only a domain with FI_HMEM looks into descriptors. There a null one means the host's memory, so
// such a call keeps its short path.
#pragma once

#include "api/ep/endpoint.h"
#include "api/ops/rma_call.h"

namespace weft {

// Null unless some of the buffer is on a device. `descriptors` may be null. Throws if a piece is
// not in the device region of its descriptor.
std::unique_ptr<GenericDatatype> device_buffer_of(BufferView buffer, void* const* descriptors);

// The wrapper of one request, which is made when it is first needed.
class Wrapping {
public:
    template <class Request>
    explicit Wrapping(Request& request) : flags_(request.flags), context_(request.context)
    {}

    ContextWrapper& wrapper();
    // For a request that has been given op_flag::wrapped.
    void start_with(std::unique_ptr<ContextWrapper> wrapper);
    // Makes `buffer` stand for the generic datatype, unless that is null.
    void adopt(BufferView& buffer, std::unique_ptr<GenericDatatype> generic);
    // Each does that with device_buffer_of() the request's buffers.
    void adopt_device_buffers(SendRequest& request, void* const* descriptors);
    void adopt_device_buffers(ReceiveRequest& request, void* const* descriptors);
    void adopt_device_buffers(RmaRequest& request, const RmaDescriptors& descriptors);

    bool has_device_memory() const { return has_device_memory_; }
    // Null if there is none.
    std::unique_ptr<ContextWrapper> take() { return std::move(wrapper_); }

private:
    std::uint64_t& flags_;
    void*& context_;
    std::unique_ptr<ContextWrapper> wrapper_;
    bool has_device_memory_ = false;
};

// Starts a send or an RMA operation on device memory. Needs the lock.
int post_staged(const Endpoint& endpoint, fi_addr_t to, const auto& request)
{
    PeerConnection* peer = nullptr;
    const int error = endpoint.find_target(to, peer);
    return error ? error : endpoint.data_path().post_staged(*peer, request);
}

// A slot for such a domain. `described` takes a call that has a descriptor among the arguments at
// these `places`, and `usual` any other.
template <auto usual, auto described, std::size_t... places>
struct ByDescriptor;

template <class... Arguments, ssize_t (*usual)(Arguments...), auto described, std::size_t... places>
struct ByDescriptor<usual, described, places...> {
    static ssize_t call(Arguments... arguments) noexcept
    {
        const std::tuple all{arguments...};
        return (is_given(std::get<places>(all)) || ...) ? described(arguments...)
                                                        : usual(arguments...);
    }

private:
    // A descriptor, a list of them, or a message that has such a list.
    static bool is_given(const auto* argument)
    {
        if constexpr (requires { argument->desc; })
            return argument && argument->desc;
        else
            return argument != nullptr;
    }
};

template <auto usual, auto described, std::size_t... places>
inline constexpr auto by_descriptor = ByDescriptor<usual, fast_entry<described>, places...>::call;

} // namespace weft
