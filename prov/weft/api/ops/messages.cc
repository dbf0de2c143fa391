#include "api/ops/messages.h"

#include "api/ep/endpoint.h"
#include "api/ops/deferred_work.h"
#include "api/ops/device_buffers.h"
#include "api/ops/iov_list.h"
#include "api/ops/short_path.h"

namespace weft {
namespace {

constexpr std::uint64_t probe_flags = FI_PEEK | FI_CLAIM | FI_DISCARD;

int post(const Endpoint& endpoint, const ReceiveRequest& request)
{
    Receiver& receiver = endpoint.receiver();
    if (request.flags & FI_PEEK)
        return receiver.peek(request);
    if (request.flags & FI_CLAIM)
        return receiver.claim(request);
    if (request.flags & FI_MULTI_RECV)
        receiver.post_multiple(request, endpoint.min_multi_recv());
    else
        receiver.post(request);
    return 0;
}

int receive_shared(const Endpoint& endpoint, fi_addr_t from, ReceiveRequest& request)
{
    SharedReceives& shared = *endpoint.shared_receives();
    if ((request.flags & FI_PEEK) && !shared.has_members()) // There is no queue to answer in.
        return -FI_ENOCQ;
    if (from != FI_ADDR_UNSPEC && !(request.pattern.source = shared.origin_at(from)))
        return -FI_EINVAL;
    const int result = post(endpoint, request);
    shared.send_answers();
    return result;
}

// These two need the lock.
int post_send(Endpoint& endpoint, fi_addr_t to, const SendRequest& request)
{
    PeerConnection* peer = nullptr;
    const int error = endpoint.find_target(to, peer);
    return error ? error : endpoint.data_path().send(*peer, request);
}

int post_receive(const Endpoint& endpoint, fi_addr_t from, ReceiveRequest& request)
{
    if (endpoint.shared_receives())
        return receive_shared(endpoint, from, request);
    DataPath& data_path = endpoint.data_path();
    data_path.peer_table().keep_up();
    if (from != FI_ADDR_UNSPEC && !(request.pattern.source = data_path.peer_table().find(from)))
        return data_path.session() ? -FI_ENOTCONN : -FI_EINVAL;
    const int result = post(endpoint, request);
    data_path.poll_set().send_answers();
    return result;
}

// The tagged calls are the untagged ones with a tag as a further argument. `Tag` is its type for
// the first, and is empty for the second, in which {tag...} is therefore 0.
template <Callers callers, Path path, class... Tag>
struct Calls {
    static constexpr bool is_tagged = sizeof...(Tag) > 0;
    static constexpr std::uint64_t kind = is_tagged ? FI_TAGGED : FI_MSG;
    static constexpr std::uint64_t receive_flags =
        is_tagged ? FI_COMPLETION | FI_TRIGGER | probe_flags : attr::rx_op_flags;
    using Msg = std::conditional_t<is_tagged, fi_msg_tagged, fi_msg>;

    [[gnu::always_inline]] static ssize_t run_locked(Endpoint& endpoint, auto work)
    {
        const int result = endpoint.lock().run<callers>(work);
        endpoint.start_triggered();
        return result;
    }

    // Every call comes down to one of these two, with its final flags.
    [[gnu::always_inline]] static ssize_t transmit(fid_ep* ep, IovList iovs, fi_addr_t to,
                                                   std::uint64_t tag, std::uint64_t data,
                                                   std::uint64_t flags, void* context)
    {
        if (path == Path::short_path && iovs.count == 1 && iovs.first &&
            iovs.first->iov_len > small_copy_max)
            return use_full_path;
        SendRequest request{{}, tag, data, flags | kind, context};
        if (const int error = iovs.measure(request.payload))
            return error;
        Endpoint& endpoint = Endpoint::of(ep);
        if constexpr (path != Path::short_path) {
            if ((flags & FI_INJECT) && request.payload.size > inject_size)
                return -FI_EMSGSIZE;
            request.flags |= endpoint.transmit().message_flags;
            if constexpr (path == Path::described_path) {
                Wrapping wrapping{request};
                wrapping.adopt_device_buffers(request, iovs.descriptors);
                return submit_send(endpoint, to, request, wrapping);
            }
            if (flags & FI_TRIGGER)
                return queue_triggered(endpoint, to, request);
            return run_locked(endpoint, [&] { return post_send(endpoint, to, request); });
        } else {
            const bool is_sent = endpoint.lock().try_run<callers>([&] {
                PeerConnection* peer =
                    endpoint.data_path().peer_table().find_routed(endpoint.wanted_target(to));
                return peer && endpoint.data_path().try_send(*peer, request);
            });
            return is_sent ? 0 : use_full_path;
        }
    }

    [[gnu::always_inline]] static ssize_t receive(fid_ep* ep, IovList iovs, fi_addr_t from,
                                                  Pattern pattern, std::uint64_t flags,
                                                  void* context)
    {
        if ((flags & FI_MULTI_RECV) && iovs.count != 1)
            return -FI_EINVAL;
        ReceiveRequest request{{}, pattern, flags | kind, context};
        if (const int error = iovs.measure(request.buffer))
            return error;
        Endpoint& endpoint = Endpoint::of(ep);
        if constexpr (path != Path::short_path) {
            from = endpoint.wanted_source(from);
            request.flags |= flags & FI_DISCARD ? 0 : endpoint.receive().message_flags;
            if ((flags & FI_TRIGGER) && (flags & (probe_flags | FI_MULTI_RECV)))
                return -FI_EBADFLAGS;
            if constexpr (path == Path::described_path) {
                Wrapping wrapping{request};
                wrapping.adopt_device_buffers(request, iovs.descriptors);
                return submit_receive(endpoint, from, request, wrapping);
            }
            if (flags & FI_TRIGGER)
                return queue_triggered(endpoint, from, request);
            return run_locked(endpoint, [&] { return post_receive(endpoint, from, request); });
        } else {
            if ((flags & (probe_flags | FI_MULTI_RECV | FI_TRIGGER)) || iovs.count > 1)
                return use_full_path;
            const bool is_posted = endpoint.lock().try_run<callers>([&] {
                DataPath& data_path = endpoint.data_path();
                from = endpoint.wanted_source(from);
                return (from == FI_ADDR_UNSPEC ||
                        (request.pattern.source = data_path.peer_table().find_plain(from))) &&
                       data_path.engine().receiver().try_post(request);
            });
            return is_posted ? 0 : use_full_path;
        }
    }

    // What the short path sends is always copied.
    static std::uint64_t described(void* const* descriptors, std::size_t count)
    {
        return path != Path::short_path ? descriptor_flag(descriptors, count) : 0;
    }

    static std::uint64_t send_defaults(fid_ep* ep, void* const* descriptors, std::size_t count)
    {
        return Endpoint::of(ep).transmit().default_flags() | described(descriptors, count);
    }

    static ssize_t recvv(fid_ep* ep, const iovec* iov, void** descriptors, std::size_t count,
                         fi_addr_t from, Tag... tag, Tag... ignore, void* context)
    {
        const std::uint64_t flags = Endpoint::of(ep).receive().default_flags();
        return receive(ep, {iov, count, descriptors}, from,
                       {std::uint64_t{tag...}, std::uint64_t{ignore...}, nullptr},
                       (flags & receive_flags & ~probe_flags) | descriptor_flag(descriptors, count),
                       context);
    }

    // Apart, so that a receive without a descriptor pays only for the test.
    [[gnu::noinline]] static ssize_t recv_described(fid_ep* ep, void* buffer, std::size_t size,
                                                    void* descriptor, fi_addr_t from, Tag... tag,
                                                    Tag... ignore, void* context)
    {
        const iovec iov{buffer, size};
        return recvv(ep, &iov, &descriptor, 1, from, tag..., ignore..., context);
    }

    static ssize_t recv(fid_ep* ep, void* buffer, std::size_t size, void* descriptor,
                        fi_addr_t from, Tag... tag, Tag... ignore, void* context)
    {
        const iovec iov{buffer, size};
        if (descriptor) [[unlikely]]
            return recv_described(ep, buffer, size, descriptor, from, tag..., ignore..., context);
        return recvv(ep, &iov, nullptr, 1, from, tag..., ignore..., context);
    }

    static ssize_t recvmsg(fid_ep* ep, const Msg* msg, std::uint64_t flags)
    {
        if ((flags & ~(receive_flags | attr::ignored_flags)) || (flags & probe_flags) == FI_DISCARD)
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        flags = (flags | Endpoint::of(ep).receive().forced_flags) & receive_flags;
        // A peek or a discard has no buffer, and a claim is found by its context alone.
        const std::size_t count = flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count;
        const fi_addr_t from =
            (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM ? FI_ADDR_UNSPEC : msg->addr;
        return receive(ep, {msg->msg_iov, count, msg->desc}, from, pattern_of(*msg),
                       flags | descriptor_flag(msg->desc, count), msg->context);
    }

    static ssize_t send(fid_ep* ep, const void* buffer, std::size_t size, void* descriptor,
                        fi_addr_t to, Tag... tag, void* context)
    {
        return transmit(ep, SingleIov{buffer, size, &descriptor}, to, {tag...}, 0,
                        send_defaults(ep, &descriptor, 1), context);
    }

    static ssize_t sendv(fid_ep* ep, const iovec* iov, void** descriptors, std::size_t count,
                         fi_addr_t to, Tag... tag, void* context)
    {
        return transmit(ep, {iov, count, descriptors}, to, {tag...}, 0,
                        send_defaults(ep, descriptors, count), context);
    }

    static ssize_t sendmsg(fid_ep* ep, const Msg* msg, std::uint64_t flags)
    {
        if (flags & ~(attr::call_flags | attr::ignored_flags))
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        flags = (flags & ~message_kinds) | Endpoint::of(ep).transmit().forced_flags |
                described(msg->desc, msg->iov_count);
        return transmit(ep, {msg->msg_iov, msg->iov_count, msg->desc}, msg->addr,
                        pattern_of(*msg).tag, flags & FI_REMOTE_CQ_DATA ? msg->data : 0, flags,
                        msg->context);
    }

    static ssize_t inject(fid_ep* ep, const void* buffer, std::size_t size, fi_addr_t to,
                          Tag... tag)
    {
        return transmit(ep, SingleIov{buffer, size}, to, {tag...}, 0, FI_INJECT, nullptr);
    }

    static ssize_t senddata(fid_ep* ep, const void* buffer, std::size_t size, void* descriptor,
                            std::uint64_t data, fi_addr_t to, Tag... tag, void* context)
    {
        return transmit(ep, SingleIov{buffer, size, &descriptor}, to, {tag...}, data,
                        FI_REMOTE_CQ_DATA | send_defaults(ep, &descriptor, 1), context);
    }

    static ssize_t injectdata(fid_ep* ep, const void* buffer, std::size_t size, std::uint64_t data,
                              fi_addr_t to, Tag... tag)
    {
        return transmit(ep, SingleIov{buffer, size}, to, {tag...}, data,
                        FI_REMOTE_CQ_DATA | FI_INJECT, nullptr);
    }
};

template <Callers callers, Path first, class... Tag>
void fill_table(const Endpoint& endpoint, auto& ops)
{
    using Short = Calls<callers, first, Tag...>;
    using Full = Calls<callers, Path::full_path, Tag...>;
    static constexpr std::remove_reference_t<decltype(ops)> usual{
        sizeof usual,
        short_or_full<Short::recv, Full::recv>,
        short_or_full<Short::recvv, Full::recvv>,
        short_or_full<Short::recvmsg, Full::recvmsg>,
        short_or_full<Short::send, Full::send>,
        short_or_full<Short::sendv, Full::sendv>,
        short_or_full<Short::sendmsg, Full::sendmsg>,
        short_or_full<Short::inject, Full::inject>,
        short_or_full<Short::senddata, Full::senddata>,
        short_or_full<Short::injectdata, Full::injectdata>};
    ops = usual;
    if (!endpoint.has_device_memory())
        return;

    // Its lock knows its callers.
    using Described = Calls<Callers::concurrent, Path::described_path, Tag...>;
    ops.recv = by_descriptor<usual.recv, Described::recv, 3>;
    ops.recvv = by_descriptor<usual.recvv, Described::recvv, 2>;
    ops.recvmsg = by_descriptor<usual.recvmsg, Described::recvmsg, 1>;
    ops.send = by_descriptor<usual.send, Described::send, 3>;
    ops.sendv = by_descriptor<usual.sendv, Described::sendv, 2>;
    ops.sendmsg = by_descriptor<usual.sendmsg, Described::sendmsg, 1>;
    ops.senddata = by_descriptor<usual.senddata, Described::senddata, 3>;
}

template <class... Tag>
void install(const Endpoint& endpoint, auto& ops)
{
    // The short paths know nothing of counters, source errors or shared receives.
    const bool is_plain = !endpoint.transmit().message_flags && !endpoint.receive().message_flags &&
                          !endpoint.shared_receives();
    const bool is_serialized = endpoint.lock().callers() == Callers::serialized;
    if (is_plain && is_serialized)
        fill_table<Callers::serialized, Path::short_path, Tag...>(endpoint, ops);
    else if (is_plain)
        fill_table<Callers::concurrent, Path::short_path, Tag...>(endpoint, ops);
    else if (is_serialized)
        fill_table<Callers::serialized, Path::full_path, Tag...>(endpoint, ops);
    else
        fill_table<Callers::concurrent, Path::full_path, Tag...>(endpoint, ops);

    const auto disable = [](auto&... slots) { ((slots = ErrorStub<-FI_EOPNOTSUPP>{}), ...); };
    if (!(endpoint.caps() & FI_RECV))
        disable(ops.recv, ops.recvv, ops.recvmsg);
    if (!(endpoint.caps() & FI_SEND))
        disable(ops.send, ops.sendv, ops.sendmsg, ops.inject, ops.senddata, ops.injectdata);
}

} // namespace

ssize_t submit_send(Endpoint& endpoint, fi_addr_t to, const SendRequest& request,
                    Wrapping& wrapping)
{
    if (request.flags & FI_TRIGGER)
        return queue_triggered(endpoint, to, request, wrapping.take());
    return endpoint.run_with(wrapping.take(), [&] {
        return wrapping.has_device_memory() ? post_staged(endpoint, to, request)
                                            : post_send(endpoint, to, request);
    });
}

ssize_t submit_receive(Endpoint& endpoint, fi_addr_t from, ReceiveRequest& request,
                       Wrapping& wrapping)
{
    if (request.flags & FI_TRIGGER)
        return queue_triggered(endpoint, from, request, wrapping.take());
    return endpoint.run_with(wrapping.take(),
                             [&] { return post_receive(endpoint, from, request); });
}

void disable_message_ops(fid_ep& endpoint)
{
    *endpoint.msg = ops_of<fi_ops_msg>(bad_state);
    *endpoint.tagged = ops_of<fi_ops_tagged>(bad_state);
}

void install_message_ops(Endpoint& endpoint)
{
    install(endpoint, *endpoint.msg);
    install<std::uint64_t>(endpoint, *endpoint.tagged);
}

} // namespace weft
