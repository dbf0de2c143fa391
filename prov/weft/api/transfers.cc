// Each call comes down to transmit() or receive(). They are inlined into it, so that what the call
// leaves out (data, iovecs, a completion) costs it nothing.
#include "api/transfers.h"

#include "api/endpoint.h"

namespace weft {
namespace {

// Flags that some callers pass on from elsewhere, and that change nothing here.
constexpr std::uint64_t harmless_flags =
    FI_MORE | FI_REMOTE_CQ_DATA | offer::completion_levels | message_kinds | FI_SEND | FI_RECV;
constexpr std::uint64_t send_flags = offer::tx_op_flags | harmless_flags;
constexpr std::uint64_t probe_flags = FI_PEEK | FI_CLAIM | FI_DISCARD;

// A buffer as a call describes it, before any check.
struct Pieces {
    const iovec* first;
    std::size_t count;

    // Returns 0 or a negative FI_E* value.
    [[gnu::always_inline]] int measure(BufferView& view) const
    {
        if (count > iov_limit || (count > 0 && !first))
            return -FI_EINVAL;
        view = {{first, count}, 0};
        for (const iovec& piece : view.pieces) {
            if (piece.iov_len > max_message_size - view.size)
                return -FI_EMSGSIZE;
            view.size += piece.iov_len;
        }
        return 0;
    }
};

// For the length of the full expression that it is made in.
struct OnePiece {
    OnePiece(const void* buffer, std::size_t size) : piece{const_cast<void*>(buffer), size} {}
    operator Pieces() const { return {&piece, 1}; }

    iovec piece;
};

struct PostOnce {
    [[gnu::always_inline]] int operator()(Receiver& receiver, const ReceiveRequest& request) const
    {
        receiver.post(request);
        return 0;
    }
};

template <Callers callers>
struct Calls {
    // `flags` are final.
    [[gnu::always_inline]] static ssize_t transmit(fid_ep* ep, Pieces pieces, fi_addr_t to,
                                                   std::uint64_t tag, std::uint64_t data,
                                                   std::uint64_t flags, void* context)
    {
        SendRequest request{{}, tag, data, flags, context};
        if (const int error = pieces.measure(request.payload))
            return error;
        if ((flags & FI_INJECT) && request.payload.size > inject_size)
            return -FI_EMSGSIZE;
        Endpoint& endpoint = Endpoint::of(ep);
        return endpoint.lock().run<callers>([&]() __attribute__((always_inline)) {
            Contact* contact = endpoint.transport().directory().find(to);
            return contact ? endpoint.transport().send(*contact, request) : -FI_EINVAL;
        });
    }

    // `flags` are final. `post` is given the receiver and the request, and returns the result.
    [[gnu::always_inline]] static ssize_t receive(fid_ep* ep, Pieces pieces, fi_addr_t from,
                                                  std::uint64_t tag, std::uint64_t ignore,
                                                  std::uint64_t flags, void* context, auto post)
    {
        ReceiveRequest request{{}, {tag, ignore, nullptr}, flags, context};
        if (const int error = pieces.measure(request.buffer))
            return error;
        Endpoint& endpoint = Endpoint::of(ep);
        return endpoint.lock().run<callers>([&]() __attribute__((always_inline)) {
            Transport& transport = endpoint.transport();
            if (const fi_addr_t source = endpoint.wanted_source(from); source != FI_ADDR_UNSPEC) {
                request.pattern.source = transport.directory().find(source);
                if (!request.pattern.source)
                    return -FI_EINVAL;
            }
            const int result = post(transport.engine().receiver(), request);
            transport.send_answers();
            return result;
        });
    }

    // The flags of a call that is given none, and of one that is given `flags`.
    static std::uint64_t default_flags(const Endpoint::Direction& direction)
    {
        return direction.op_flags | direction.forced_flags;
    }
    static std::uint64_t own_flags(const Endpoint::Direction& direction, std::uint64_t flags)
    {
        return (flags & ~message_kinds) | direction.forced_flags;
    }
    static std::uint64_t send_defaults(fid_ep* ep)
    {
        return default_flags(Endpoint::of(ep).transmit());
    }

    // ---- Untagged

    static ssize_t receive_untagged(fid_ep* ep, Pieces pieces, fi_addr_t from, std::uint64_t flags,
                                    void* context)
    {
        flags = FI_MSG | (flags & offer::rx_op_flags);
        if (!(flags & FI_MULTI_RECV))
            return receive(ep, pieces, from, 0, 0, flags, context, PostOnce{});
        if (pieces.count != 1)
            return -FI_EINVAL;
        return receive(ep, pieces, from, 0, 0, flags, context,
                       [ep](Receiver& receiver, const ReceiveRequest& request) {
                           receiver.post_multiple(request, Endpoint::of(ep).min_multi_recv());
                           return 0;
                       });
    }

    static ssize_t recv(fid_ep* ep, void* buffer, std::size_t size, void*, fi_addr_t from,
                        void* context)
    {
        return receive_untagged(ep, OnePiece{buffer, size}, from,
                                default_flags(Endpoint::of(ep).receive()), context);
    }

    static ssize_t recvv(fid_ep* ep, const iovec* pieces, void**, std::size_t count, fi_addr_t from,
                         void* context)
    {
        return receive_untagged(ep, {pieces, count}, from,
                                default_flags(Endpoint::of(ep).receive()), context);
    }

    static ssize_t recvmsg(fid_ep* ep, const fi_msg* msg, std::uint64_t flags)
    {
        if (flags & ~(offer::rx_op_flags | harmless_flags))
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        return receive_untagged(ep, {msg->msg_iov, msg->iov_count}, msg->addr,
                                own_flags(Endpoint::of(ep).receive(), flags), msg->context);
    }

    static ssize_t send(fid_ep* ep, const void* buffer, std::size_t size, void*, fi_addr_t to,
                        void* context)
    {
        return transmit(ep, OnePiece{buffer, size}, to, 0, 0, FI_MSG | send_defaults(ep), context);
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
        return transmit(ep, OnePiece{buffer, size}, to, 0, 0, FI_MSG | FI_INJECT, nullptr);
    }

    static ssize_t senddata(fid_ep* ep, const void* buffer, std::size_t size, void*,
                            std::uint64_t data, fi_addr_t to, void* context)
    {
        return transmit(ep, OnePiece{buffer, size}, to, 0, data,
                        FI_MSG | FI_REMOTE_CQ_DATA | send_defaults(ep), context);
    }

    static ssize_t injectdata(fid_ep* ep, const void* buffer, std::size_t size, std::uint64_t data,
                              fi_addr_t to)
    {
        return transmit(ep, OnePiece{buffer, size}, to, 0, data,
                        FI_MSG | FI_REMOTE_CQ_DATA | FI_INJECT, nullptr);
    }

    // ---- Tagged

    static std::uint64_t tagged_receive_defaults(fid_ep* ep)
    {
        return FI_TAGGED | (default_flags(Endpoint::of(ep).receive()) & FI_COMPLETION);
    }

    static ssize_t trecv(fid_ep* ep, void* buffer, std::size_t size, void*, fi_addr_t from,
                         std::uint64_t tag, std::uint64_t ignore, void* context)
    {
        return receive(ep, OnePiece{buffer, size}, from, tag, ignore, tagged_receive_defaults(ep),
                       context, PostOnce{});
    }

    static ssize_t trecvv(fid_ep* ep, const iovec* pieces, void**, std::size_t count,
                          fi_addr_t from, std::uint64_t tag, std::uint64_t ignore, void* context)
    {
        return receive(ep, {pieces, count}, from, tag, ignore, tagged_receive_defaults(ep), context,
                       PostOnce{});
    }

    static ssize_t trecvmsg(fid_ep* ep, const fi_msg_tagged* msg, std::uint64_t flags)
    {
        if ((flags & ~(FI_COMPLETION | probe_flags | harmless_flags)) ||
            (flags & probe_flags) == FI_DISCARD)
            return -FI_EBADFLAGS;
        if (!msg)
            return -FI_EINVAL;
        flags = FI_TAGGED |
                (own_flags(Endpoint::of(ep).receive(), flags) & (FI_COMPLETION | probe_flags));
        if (flags & probe_flags)
            return probe(ep, *msg, flags);
        return receive(ep, {msg->msg_iov, msg->iov_count}, msg->addr, msg->tag, msg->ignore, flags,
                       msg->context, PostOnce{});
    }

    static ssize_t probe(fid_ep* ep, const fi_msg_tagged& msg, std::uint64_t flags)
    {
        const bool is_peek = flags & FI_PEEK;
        const bool has_buffer = !is_peek && !(flags & FI_DISCARD);
        return receive(ep, {msg.msg_iov, has_buffer ? msg.iov_count : 0},
                       is_peek ? msg.addr : FI_ADDR_UNSPEC, msg.tag, msg.ignore, flags, msg.context,
                       [is_peek](Receiver& receiver, const ReceiveRequest& request) {
                           return is_peek ? receiver.peek(request) : receiver.claim(request);
                       });
    }

    static ssize_t tsend(fid_ep* ep, const void* buffer, std::size_t size, void*, fi_addr_t to,
                         std::uint64_t tag, void* context)
    {
        return transmit(ep, OnePiece{buffer, size}, to, tag, 0, FI_TAGGED | send_defaults(ep),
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
        return transmit(ep, OnePiece{buffer, size}, to, tag, 0, FI_TAGGED | FI_INJECT, nullptr);
    }

    static ssize_t tsenddata(fid_ep* ep, const void* buffer, std::size_t size, void*,
                             std::uint64_t data, fi_addr_t to, std::uint64_t tag, void* context)
    {
        return transmit(ep, OnePiece{buffer, size}, to, tag, data,
                        FI_TAGGED | FI_REMOTE_CQ_DATA | send_defaults(ep), context);
    }

    static ssize_t tinjectdata(fid_ep* ep, const void* buffer, std::size_t size, std::uint64_t data,
                               fi_addr_t to, std::uint64_t tag)
    {
        return transmit(ep, OnePiece{buffer, size}, to, tag, data,
                        FI_TAGGED | FI_REMOTE_CQ_DATA | FI_INJECT, nullptr);
    }

    static void install(fi_ops_msg& untagged, fi_ops_tagged& tagged)
    {
        untagged = {sizeof untagged,       fast_entry<recv>,   fast_entry<recvv>,
                    fast_entry<recvmsg>,   fast_entry<send>,   fast_entry<sendv>,
                    fast_entry<sendmsg>,   fast_entry<inject>, fast_entry<senddata>,
                    fast_entry<injectdata>};
        tagged = {sizeof tagged,          fast_entry<trecv>,   fast_entry<trecvv>,
                  fast_entry<trecvmsg>,   fast_entry<tsend>,   fast_entry<tsendv>,
                  fast_entry<tsendmsg>,   fast_entry<tinject>, fast_entry<tsenddata>,
                  fast_entry<tinjectdata>};
    }
};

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

void refuse_transfers(fid_ep& endpoint)
{
    refuse(*endpoint.msg, 0, Refusal<-FI_EOPBADSTATE>{});
    refuse(*endpoint.tagged, 0, Refusal<-FI_EOPBADSTATE>{});
}

void offer_transfers(fid_ep& endpoint, Callers callers, std::uint64_t caps)
{
    if (callers == Callers::serialized)
        Calls<Callers::serialized>::install(*endpoint.msg, *endpoint.tagged);
    else
        Calls<Callers::concurrent>::install(*endpoint.msg, *endpoint.tagged);
    refuse(*endpoint.msg, caps, Refusal<-FI_EOPNOTSUPP>{});
    refuse(*endpoint.tagged, caps, Refusal<-FI_EOPNOTSUPP>{});
}

} // namespace weft
