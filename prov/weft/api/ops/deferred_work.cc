#include "api/ops/deferred_work.h"

#include "api/ep/endpoint.h"
#include "api/ops/device_buffers.h"
#include "api/ops/rma_call.h"

namespace weft {
namespace {

// Makes a transfer wait for a counter. Returns 0 or a negative FI_E* value.
int defer(Endpoint& endpoint, const Triggers::Condition& condition, Caller caller,
          fi_addr_t address, PendingOp::Request request, std::unique_ptr<ContextWrapper> wrapper)
{
    auto* receive = std::get_if<ReceiveRequest>(&request);
    std::unique_ptr<PendingOp> operation;
    int error = -FI_EINVAL;
    if (receive && address == FI_ADDR_UNSPEC) {
        operation = std::make_unique<PendingOp>(nullptr, request);
    } else {
        // Under the lock, since only the operation keeps its peer from being forgotten.
        caller.enter(endpoint.lock(), [&] {
            PeerConnection* peer = nullptr;
            if (receive)
                receive->pattern.source = peer = endpoint.data_path().peer_table().find(address);
            else
                error = endpoint.find_target(address, peer);
            if (peer)
                operation = std::make_unique<PendingOp>(receive ? nullptr : peer, request);
        });
    }
    if (!operation)
        return error;
    endpoint.domain().triggers().add(
        condition,
        {&endpoint.principal(), &endpoint.data_path(), std::move(operation), std::move(wrapper)},
        caller);
    return 0;
}

// One fi_deferred_work that holds a transfer. Each call returns 0 or a negative FI_E* value.
class DeferredTransfer {
public:
    DeferredTransfer(Domain& domain, const Triggers::Condition& condition, EventCounter* completion)
        : domain_(domain), condition_(condition), completion_(completion)
    {}

    // For an fi_op_msg or an fi_op_tagged.
    int queue_message(const auto& op, std::uint64_t kind)
    {
        const auto& [ep, msg, flags] = op;
        BufferView buffer;
        if (const int error = check(ep, flags))
            return error;
        if (const int error = IovList{msg.msg_iov, msg.iov_count}.measure(buffer))
            return error;
        const Endpoint& endpoint = Endpoint::of(ep);
        if (!(endpoint.caps() & kind & (FI_SEND | FI_RECV)))
            return -FI_EOPNOTSUPP;

        if (kind & FI_RECV) {
            ReceiveRequest request{buffer, pattern_of(msg),
                                   (kind & message_kinds) | (flags & FI_COMPLETION), msg.context};
            return queue_request(ep, endpoint.wanted_source(msg.addr), request, msg.desc);
        }
        if ((flags & FI_INJECT) && buffer.size > inject_size)
            return -FI_EMSGSIZE;
        SendRequest request{buffer, pattern_of(msg).tag, flags & FI_REMOTE_CQ_DATA ? msg.data : 0,
                            (kind & message_kinds) | (flags & attr::call_flags), msg.context};
        return queue_request(ep, msg.addr, request, msg.desc);
    }

    int queue(const fi_op_rma& op, std::uint64_t direction)
    {
        RmaCall call;
        const int error = call.describe(op.msg, op.flags & attr::call_flags, direction);
        return error ? error : queue_rma(op.ep, op.msg.addr, op.flags, call);
    }

    int queue(const auto& op, AtomicForm form, IocList compare = {}, IocList result = {})
    {
        if (op.flags & FI_TAGGED) // It would aim the atomic at a tagged receive.
            return -FI_EBADFLAGS;
        RmaCall call;
        const int error = call.describe(op.msg, op.flags & attr::call_flags, form, compare, result);
        return error ? error : queue_rma(op.ep, op.msg.addr, op.flags, call);
    }

private:
    int check(fid_ep* ep, std::uint64_t flags) const
    {
        if (!ep || !Endpoint::is_one(&ep->fid))
            return -FI_EINVAL;
        if (&Endpoint::of(ep).domain() != &domain_)
            return -FI_EDOMAIN;
        if (!Endpoint::of(ep).is_enabled())
            return -FI_EOPBADSTATE;
        if (Endpoint::of(ep).shared_receives() || Endpoint::of(ep).data_path().has_datagrams())
            return -FI_EOPNOTSUPP;
        return flags & ~(attr::call_flags | attr::ignored_flags) ? -FI_EBADFLAGS : 0;
    }

    int queue_rma(fid_ep* ep, fi_addr_t peer, std::uint64_t flags, RmaCall& call)
    {
        if (const int error = check(ep, flags))
            return error;
        // On a shared worker, the wrapper is needed to tell whose operation it is.
        const Endpoint& endpoint = Endpoint::of(ep);
        return is_within_caps(call.request(), endpoint.caps()) &&
                       !(endpoint.rma_flags() & op_flag::wrapped)
                   ? queue_request(ep, peer, call.request(), call.descriptors())
                   : -FI_EOPNOTSUPP;
    }

    // The endpoint's queue and counters hear of it only if it asks for that.
    int queue_request(fid_ep* ep, fi_addr_t peer, auto& request, const auto& descriptors)
    {
        Wrapping wrapping{request};
        if (domain_.devices())
            wrapping.adopt_device_buffers(request, descriptors);
        request.flags |= request.flags & FI_COMPLETION ? op_flag::has_counter : 0;
        if (completion_) {
            wrapping.wrapper().counter = completion_->value();
            completion_->drive_whole_domain();
        }
        return defer(Endpoint::of(ep), condition_, {}, peer, request, wrapping.take());
    }

    Domain& domain_;
    Triggers::Condition condition_;
    EventCounter* completion_;
};

int queue_counter_update(Domain& domain, const Triggers::Condition& condition, const fi_op_cntr& op,
                         bool adds)
{
    EventCounter* counter = EventCounter::find(op.cntr, domain);
    if (!counter)
        return -FI_EINVAL;
    counter->drive_whole_domain();
    domain.triggers().add(condition, {counter->as_trigger(), adds, op.value});
    return 0;
}

} // namespace

int queue_triggered(Endpoint& endpoint, fi_addr_t peer, const PendingOp::Request& request,
                    std::unique_ptr<ContextWrapper> wrapper)
{
    if (!(endpoint.caps() & FI_TRIGGER))
        throw Error(FI_EBADFLAGS, "FI_TRIGGER needs an endpoint with that capability");
    const auto* context = static_cast<const fi_triggered_context*>(std::visit(
        [](const auto& operation) { return context_of(operation.context, operation.flags); },
        request));
    if (!context)
        throw Error(FI_EINVAL, "FI_TRIGGER needs a struct fi_triggered_context as the context");
    if (load<unsigned>(&context->event_type) != FI_TRIGGER_THRESHOLD)
        throw Error(FI_ENOSYS, "the only kind of trigger is FI_TRIGGER_THRESHOLD");
    const fi_trigger_threshold& wanted = context->trigger.threshold;
    EventCounter* counter = EventCounter::find(wanted.cntr, endpoint.domain());
    if (!counter)
        throw Error(FI_EINVAL, "a trigger needs a counter of the endpoint's domain");
    const Triggers::Condition condition{counter->as_trigger(), wanted.threshold, false, context};
    return defer(endpoint, condition, {&endpoint.lock()}, peer, request, std::move(wrapper));
}

int queue_work(Domain& domain, const fi_deferred_work& work)
{
    EventCounter* trigger = EventCounter::find(work.triggering_cntr, domain);
    EventCounter* completion = EventCounter::find(work.completion_cntr, domain);
    if (!trigger || (work.completion_cntr && !completion) || !work.op.msg)
        return -FI_EINVAL;
    const Triggers::Condition condition{trigger->as_trigger(), work.threshold, true, &work};
    DeferredTransfer transfer{domain, condition, completion};

    switch (const auto type = load<unsigned>(&work.op_type)) {
    case FI_OP_RECV:
    case FI_OP_SEND:
        return transfer.queue_message(*work.op.msg,
                                      FI_MSG | (type == FI_OP_RECV ? FI_RECV : FI_SEND));
    case FI_OP_TRECV:
    case FI_OP_TSEND:
        return transfer.queue_message(*work.op.tagged,
                                      FI_TAGGED | (type == FI_OP_TRECV ? FI_RECV : FI_SEND));
    case FI_OP_READ:
    case FI_OP_WRITE:
        return transfer.queue(*work.op.rma, type == FI_OP_READ ? FI_READ : FI_WRITE);
    case FI_OP_ATOMIC:
        return transfer.queue(*work.op.atomic, AtomicForm::base);
    case FI_OP_FETCH_ATOMIC: {
        const fi_op_fetch_atomic& op = *work.op.fetch_atomic;
        return transfer.queue(op, AtomicForm::fetch, {},
                              {op.fetch.msg_iov, op.fetch.iov_count, op.fetch.desc});
    }
    case FI_OP_COMPARE_ATOMIC: {
        const fi_op_compare_atomic& op = *work.op.compare_atomic;
        return transfer.queue(op, AtomicForm::compare,
                              {op.compare.msg_iov, op.compare.iov_count, op.compare.desc},
                              {op.fetch.msg_iov, op.fetch.iov_count, op.fetch.desc});
    }
    case FI_OP_CNTR_SET:
    case FI_OP_CNTR_ADD:
        return completion
                   ? -FI_EINVAL
                   : queue_counter_update(domain, condition, *work.op.cntr, type == FI_OP_CNTR_ADD);
    default:
        return -FI_ENOSYS;
    }
}

// fi_trigger(3) does not say how a counter is named here, so both readings work.
int flush_work(Domain& domain, void* argument)
{
    EventCounter* counter = nullptr;
    if (argument) {
        auto* handle = static_cast<fid_cntr*>(argument);
        if (!EventCounter::is_one(&handle->fid))
            handle = static_cast<fi_deferred_work*>(argument)->triggering_cntr;
        if (!(counter = EventCounter::find(handle, domain)))
            return -FI_EINVAL;
    }
    domain.triggers().drop_deferred(counter);
    return 0;
}

} // namespace weft
