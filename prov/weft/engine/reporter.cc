#include "engine/reporter.h"

#include "engine/collective_layer.h"

namespace weft {

void Reporter::report(fi_cq_tagged_entry entry, std::uint64_t flags, std::uint64_t size,
                      fi_addr_t source, Failure* failure) const
{
    if (flags & FI_COLLECTIVE) {
        if (auto* handler = static_cast<CompletionHandler*>(entry.op_context))
            handler->on_outcome(entry, failure);
        return;
    }
    ContextWrapper* wrapper = wrapper_of(entry.op_context, flags);
    std::optional<Failure> failed_copy;
    if (wrapper) {
        entry.op_context = wrapper->context;
        entry.buf = wrapper->buffer ? wrapper->buffer : entry.buf;
        // After these two, the buffer would hold the message.
        const bool promises_data =
            !failure || failure->code == FI_ETRUNC || failure->code == FI_EADDRNOTAVAIL;
        if (const std::optional<Error> error = wrapper->flush(); error && promises_data) {
            failure = &failed_copy.emplace(
                Failure{.entry = {}, .code = error->code(), .text = error->what()});
            entry.len = 0;
        }
    }
    if (failure) {
        failure->entry = entry;
        completions_->fail(std::move(*failure));
    } else if (flags & FI_COMPLETION) {
        completions_->push(entry, source);
    }

    CounterValue* bound = flags & op_flag::has_counter ? (*counters_)[entry.flags] : nullptr;
    CounterValue* own = wrapper ? wrapper->counter.get() : nullptr;
    for (CounterValue* counter : {bound, own == bound ? nullptr : own}) {
        if (counter)
            failure ? counter->add_errors(1) : counter->count_success(size);
    }
    delete wrapper;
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
