#include "engine/reporter.h"

#include "engine/overlay.h"

namespace weft {
namespace {

void tell_recipient(const fi_cq_tagged_entry& entry, const Failure* failure)
{
    if (entry.op_context)
        static_cast<Recipient*>(entry.op_context)->on_outcome(entry, failure);
}

void count_error(CounterValue& counter_value)
{
    counter_value.add_errors(1);
}

} // namespace

template <class Enter, class Count>
void Reporter::report(fi_cq_tagged_entry& entry, std::uint64_t flags, Enter enter,
                      Count count) const
{
    Ticket* ticket = flags & op_flag::ticketed ? static_cast<Ticket*>(entry.op_context) : nullptr;
    CounterValue* endpoints = flags & op_flag::tallied ? (*counter_set_)[entry.flags] : nullptr;
    entry.op_context = context_of(entry.op_context, flags);
    enter();
    if (endpoints)
        count(*endpoints);
    if (ticket && ticket->counter_value && ticket->counter_value.get() != endpoints)
        count(*ticket->counter_value);
    delete ticket;
}

void Reporter::succeed_and_count(fi_cq_tagged_entry entry, std::uint64_t flags, std::uint64_t size,
                                 fi_addr_t source) const
{
    if (flags & FI_COLLECTIVE)
        return tell_recipient(entry, nullptr);
    const auto enter = [&] {
        if (flags & FI_COMPLETION)
            completions_->push(entry, source);
    };
    report(entry, flags, enter,
           [&](CounterValue& counter_value) { counter_value.count_success(size); });
}

void Reporter::fail(Failure failure, std::uint64_t flags) const
{
    if (flags & FI_COLLECTIVE)
        return tell_recipient(failure.entry, &failure);
    fi_cq_tagged_entry entry = failure.entry;
    const auto enter = [&] {
        failure.entry = entry;
        completions_->fail(std::move(failure));
    };
    report(entry, flags, enter, count_error);
}

void Reporter::fail_toward(Peer& peer, const fi_cq_tagged_entry& entry, std::uint64_t flags,
                           int error, std::string_view cause) const
{
    if (error == FI_ESHUTDOWN)
        peer.count(Counter::undelivered) += 1;
    fail({.entry = entry, .code = error, .text = concat(peer.label(), ": ", cause)}, flags);
}

} // namespace weft
