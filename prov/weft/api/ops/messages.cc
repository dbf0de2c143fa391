#include "api/ops/messages.h"

#include "api/ep/endpoint.h"
#include "api/ops/deferred_work.h"
#include "api/ops/iov_list.h"
#include "api/ops/short_path.h"

namespace weft {
namespace {

using attr::ignored_flags;
constexpr std::uint64_t send_flags = attr::call_flags | ignored_flags;
constexpr std::uint64_t tagged_receive_flags = FI_COMPLETION | FI_TRIGGER;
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

template <Callers callers, Path path>
struct Calls {
    [[gnu::always_inline]] static ssize_t run_in_full(Endpoint& endpoint, auto work)
    {
        const int result = endpoint.lock().run<callers>(work);
        endpoint.start_triggered();
        return result;
    }

    // Every call comes down to one of these two, with its final flags.
    [[gnu::always_inline]] static ssize_t transmit(fid_ep* ep, IovList pieces, fi_addr_t to,
                                                   std::uint64_t tag, std::uint64_t data,
                                                   std::uint64_t flags, void* context)
    {
        if (path != Path::full && pieces.count == 1 && pieces.first &&
            pieces.first->iov_len > small_copy_max)
            return too_long;
        SendRequest request{{}, tag, data, flags, context};
        if (const int error = pieces.measure(request.payload))
            return error;
        Endpoint& endpoint = Endpoint::of(ep);
        if constexpr (path == Path::full) {
            if ((flags & FI_INJECT) && request.payload.size > inject_size)
                return -FI_EMSGSIZE;
            request.flags |= endpoint.transmit().message_flags;
            if (flags & FI_TRIGGER)
                return queue_triggered(endpoint, to, request);
            return run_in_full(endpoint, [&] { return post_send(endpoint, to, request); });
        } else {
            const bool is_sent = endpoint.lock().try_run<callers>([&] {
                PeerConnection* peer =
                    endpoint.data_path().peer_table().find_routed(endpoint.wanted_target(to));
                return peer && endpoint.data_path().try_send(*peer, request);
            });
            return is_sent ? 0 : too_long;
        }
    }

    [[gnu::always_inline]] static ssize_t receive(fid_ep* ep, IovList pieces, fi_addr_t from,
                                                  std::uint64_t tag, std::uint64_t ignore,
                                                  std::uint64_t flags, void* context)
    {
        ReceiveRequest request{{}, {tag, ignore, nullptr}, flags, context};
        if (const int error = pieces.measure(request.buffer))
            return error;
        Endpoint& endpoint = Endpoint::of(ep);
        if constexpr (path == Path::full) {
            from = endpoint.wanted_source(from);
            request.flags |= flags & FI_DISCARD ? 0 : endpoint.receive().message_flags;
            if (flags & FI_TRIGGER) {
                return flags & (probe_flags | FI_MULTI_RECV)
                           ? -FI_EBADFLAGS
                           : queue_triggered(endpoint, from, request);
            }
            return run_in_full(endpoint, [&] { return post_receive(endpoint, from, request); });
        } else {
            if ((flags & (probe_flags | FI_MULTI_RECV | FI_TRIGGER)) || pieces.count > 1)
                return too_long;
            const bool is_posted = endpoint.lock().try_run<callers>([&] {
                DataPath& data_path = endpoint.data_path();
                from = endpoint.wanted_source(from);
                return (from == FI_ADDR_UNSPEC ||
                        (request.pattern.source = data_path.peer_table().find_plain(from))) &&
                       data_path.engine().receiver().try_post(request);
            });
            return is_posted ? 0 : too_long;
        }
    }

    // The flags of a call that is given `flags`.
    static std::uint64_t own_flags(const Endpoint::Direction& direction, std::uint64_t flags)
    {
        return (flags & ~message_kinds) | direction.forced_flags;
    }
    static std::uint64_t send_defaults(fid_ep* ep)
    {
        return Endpoint::of(ep).transmit().default_flags();
    }

    // ---- Untagged

    static ssize_t receive_untagged(fid_ep* ep, IovList pieces, fi_addr_t from, std::uint64_t flags,
                                    void* context)
    {
        if ((flags & FI_MULTI_RECV) && pieces.count != 1)
            return -FI_EINVAL;
        return receive(ep, pieces, from, 0, 0, FI_MSG | (flags & attr::rx_op_flags), context);
    }

    static ssize_t recv(fid_ep* ep, void* buffer, std::size_t size, void*, fi_addr_t from,
                        void* context)
    {
        return receive_untagged(ep, SingleIov{buffer, size}, from,
                                Endpoint::of(ep).receive().default_flags(), context);
    }

    static ssize_t recvv(fid_ep* ep, const iovec* pieces, void**, std::size_t count, fi_addr_t from,
                         void* context)
    {
        return receive_untagged(ep, {pieces, count}, from,
                                Endpoint::of(ep).receive().default_flags(), context);
    }

    static ssize_t recvmsg(fid_ep* ep, const fi_msg* msg, std::uint64_t flags)
    {
        if (flags & ~(attr::rx_op_flags | ignored_flags))
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        return receive_untagged(ep, {msg->msg_iov, msg->iov_count}, msg->addr,
                                own_flags(Endpoint::of(ep).receive(), flags), msg->context);
    }

    static ssize_t send(fid_ep* ep, const void* buffer, std::size_t size, void*, fi_addr_t to,
                        void* context)
    {
        return transmit(ep, SingleIov{buffer, size}, to, 0, 0, FI_MSG | send_defaults(ep), context);
    }

    static ssize_t sendv(fid_ep* ep, const iovec* pieces, void**, std::size_t count, fi_addr_t to,
                         void* context)
    {
        return transmit(ep, {pieces, count}, to, 0, 0, FI_MSG | send_defaults(ep), context);
    }

    static ssize_t sendmsg(fid_ep* ep, const fi_msg* msg, std::uint64_t flags)
    {
        if (flags & ~send_flags)
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        return transmit(ep, {msg->msg_iov, msg->iov_count}, msg->addr, 0,
                        flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
                        FI_MSG | own_flags(Endpoint::of(ep).transmit(), flags), msg->context);
    }

    static ssize_t inject(fid_ep* ep, const void* buffer, std::size_t size, fi_addr_t to)
    {
        return transmit(ep, SingleIov{buffer, size}, to, 0, 0, FI_MSG | FI_INJECT, nullptr);
    }

    static ssize_t senddata(fid_ep* ep, const void* buffer, std::size_t size, void*,
                            std::uint64_t data, fi_addr_t to, void* context)
    {
        return transmit(ep, SingleIov{buffer, size}, to, 0, data,
                        FI_MSG | FI_REMOTE_CQ_DATA | send_defaults(ep), context);
    }

    static ssize_t injectdata(fid_ep* ep, const void* buffer, std::size_t size, std::uint64_t data,
                              fi_addr_t to)
    {
        return transmit(ep, SingleIov{buffer, size}, to, 0, data,
                        FI_MSG | FI_REMOTE_CQ_DATA | FI_INJECT, nullptr);
    }

    // ---- Tagged

    static std::uint64_t tagged_receive_defaults(fid_ep* ep)
    {
        return FI_TAGGED | (Endpoint::of(ep).receive().default_flags() & tagged_receive_flags);
    }

    static ssize_t trecv(fid_ep* ep, void* buffer, std::size_t size, void*, fi_addr_t from,
                         std::uint64_t tag, std::uint64_t ignore, void* context)
    {
        return receive(ep, SingleIov{buffer, size}, from, tag, ignore, tagged_receive_defaults(ep),
                       context);
    }

    static ssize_t trecvv(fid_ep* ep, const iovec* pieces, void**, std::size_t count,
                          fi_addr_t from, std::uint64_t tag, std::uint64_t ignore, void* context)
    {
        return receive(ep, {pieces, count}, from, tag, ignore, tagged_receive_defaults(ep),
                       context);
    }

    static ssize_t trecvmsg(fid_ep* ep, const fi_msg_tagged* msg, std::uint64_t flags)
    {
        if ((flags & ~(tagged_receive_flags | probe_flags | ignored_flags)) ||
            (flags & probe_flags) == FI_DISCARD)
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        flags = FI_TAGGED | (own_flags(Endpoint::of(ep).receive(), flags) &
                             (tagged_receive_flags | probe_flags));
        // A peek or a discard has no buffer, and a claim is found by its context alone.
        const std::size_t count = flags & (FI_PEEK | FI_DISCARD) ? 0 : msg->iov_count;
        const fi_addr_t from =
            (flags & (FI_PEEK | FI_CLAIM)) == FI_CLAIM ? FI_ADDR_UNSPEC : msg->addr;
        return receive(ep, {msg->msg_iov, count}, from, msg->tag, msg->ignore, flags, msg->context);
    }

    static ssize_t tsend(fid_ep* ep, const void* buffer, std::size_t size, void*, fi_addr_t to,
                         std::uint64_t tag, void* context)
    {
        return transmit(ep, SingleIov{buffer, size}, to, tag, 0, FI_TAGGED | send_defaults(ep),
                        context);
    }

    static ssize_t tsendv(fid_ep* ep, const iovec* pieces, void**, std::size_t count, fi_addr_t to,
                          std::uint64_t tag, void* context)
    {
        return transmit(ep, {pieces, count}, to, tag, 0, FI_TAGGED | send_defaults(ep), context);
    }

    static ssize_t tsendmsg(fid_ep* ep, const fi_msg_tagged* msg, std::uint64_t flags)
    {
        if (flags & ~send_flags)
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        return transmit(ep, {msg->msg_iov, msg->iov_count}, msg->addr, msg->tag,
                        flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
                        FI_TAGGED | own_flags(Endpoint::of(ep).transmit(), flags), msg->context);
    }

    static ssize_t tinject(fid_ep* ep, const void* buffer, std::size_t size, fi_addr_t to,
                           std::uint64_t tag)
    {
        return transmit(ep, SingleIov{buffer, size}, to, tag, 0, FI_TAGGED | FI_INJECT, nullptr);
    }

    static ssize_t tsenddata(fid_ep* ep, const void* buffer, std::size_t size, void*,
                             std::uint64_t data, fi_addr_t to, std::uint64_t tag, void* context)
    {
        return transmit(ep, SingleIov{buffer, size}, to, tag, data,
                        FI_TAGGED | FI_REMOTE_CQ_DATA | send_defaults(ep), context);
    }

    static ssize_t tinjectdata(fid_ep* ep, const void* buffer, std::size_t size, std::uint64_t data,
                               fi_addr_t to, std::uint64_t tag)
    {
        return transmit(ep, SingleIov{buffer, size}, to, tag, data,
                        FI_TAGGED | FI_REMOTE_CQ_DATA | FI_INJECT, nullptr);
    }
};

template <Callers callers, Path first>
void install(fi_ops_msg& untagged, fi_ops_tagged& tagged)
{
    using Short = Calls<callers, first>;
    using Full = Calls<callers, Path::full>;
    untagged = {sizeof untagged,
                either<Short::recv, Full::recv>,
                either<Short::recvv, Full::recvv>,
                either<Short::recvmsg, Full::recvmsg>,
                either<Short::send, Full::send>,
                either<Short::sendv, Full::sendv>,
                either<Short::sendmsg, Full::sendmsg>,
                either<Short::inject, Full::inject>,
                either<Short::senddata, Full::senddata>,
                either<Short::injectdata, Full::injectdata>};
    tagged = {sizeof tagged,
              either<Short::trecv, Full::trecv>,
              either<Short::trecvv, Full::trecvv>,
              either<Short::trecvmsg, Full::trecvmsg>,
              either<Short::tsend, Full::tsend>,
              either<Short::tsendv, Full::tsendv>,
              either<Short::tsendmsg, Full::tsendmsg>,
              either<Short::tinject, Full::tinject>,
              either<Short::tsenddata, Full::tsenddata>,
              either<Short::tinjectdata, Full::tinjectdata>};
}

template <Callers callers>
void install(Endpoint& endpoint)
{
    // The short paths know nothing of counters, source errors or shared receives.
    if (endpoint.transmit().message_flags || endpoint.receive().message_flags ||
        endpoint.shared_receives())
        install<callers, Path::full>(*endpoint.msg, *endpoint.tagged);
    else
        install<callers, Path::short_one>(*endpoint.msg, *endpoint.tagged);
}

// Of the directions that are not in `caps`.
template <class Ops>
void refuse(Ops& ops, std::uint64_t caps, auto refusal)
{
    const auto fill = [&](auto&... slots) { ((slots = refusal), ...); };
    ops.size = sizeof ops;
    if (!(caps & FI_RECV))
        fill(ops.recv, ops.recvv, ops.recvmsg);
    if (!(caps & FI_SEND))
        fill(ops.send, ops.sendv, ops.sendmsg, ops.inject, ops.senddata, ops.injectdata);
}

} // namespace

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

void disable_message_ops(fid_ep& endpoint)
{
    refuse(*endpoint.msg, 0, ErrorStub<-FI_EOPBADSTATE>{});
    refuse(*endpoint.tagged, 0, ErrorStub<-FI_EOPBADSTATE>{});
}

void install_message_ops(Endpoint& endpoint)
{
    if (endpoint.lock().callers() == Callers::serialized)
        install<Callers::serialized>(endpoint);
    else
        install<Callers::concurrent>(endpoint);
    refuse(*endpoint.msg, endpoint.caps(), ErrorStub<-FI_EOPNOTSUPP>{});
    refuse(*endpoint.tagged, endpoint.caps(), ErrorStub<-FI_EOPNOTSUPP>{});
}

} // namespace weft
