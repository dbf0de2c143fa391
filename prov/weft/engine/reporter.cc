#include "engine/reporter.h"

#include "engine/collective_layer.h"

namespace weft {
namespace {

void call_handler(const fi_cq_tagged_entry& entry, const Failure* failure)
{
    if (entry.op_context)
        static_cast<CompletionHandler*>(entry.op_context)->on_outcome(entry, failure);
}

void count_error(CounterValue& counter)
{
    counter.add_errors(1);
}

} // namespace

template <class Enter, class Count>
void Reporter::report(fi_cq_tagged_entry& entry, std::uint64_t flags, Enter enter,
                      Count count) const
{
    ContextWrapper* wrapper =
        flags & op_flag::wrapped ? static_cast<ContextWrapper*>(entry.op_context) : nullptr;
    CounterValue* endpoints = flags & op_flag::has_counter ? (*counters_)[entry.flags] : nullptr;
    entry.op_context = context_of(entry.op_context, flags);
    enter();
    if (endpoints)
        count(*endpoints);
    if (wrapper && wrapper->counter && wrapper->counter.get() != endpoints)
        count(*wrapper->counter);
    delete wrapper;
}

void Reporter::succeed_and_count(fi_cq_tagged_entry entry, std::uint64_t flags, std::uint64_t size,
                                 fi_addr_t source) const
{
    if (flags & FI_COLLECTIVE)
        return call_handler(entry, nullptr);
    const auto enter = [&] {
        if (flags & FI_COMPLETION)
            completions_->push(entry, source);
    };
    report(entry, flags, enter, [&](CounterValue& counter) { counter.count_success(size); });
}

void Reporter::fail(Failure failure, std::uint64_t flags) const
{
    if (flags & FI_COLLECTIVE)
        return call_handler(failure.entry, &failure);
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
    fail({.entry = entry,
          .code = error,
          .text = concat(peer.label(), ": ", cause),
          .details = {peer.address}},
         flags);
}

} // namespace weft
