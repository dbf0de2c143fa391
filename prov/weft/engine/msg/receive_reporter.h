// How receives end: their completion entries, and the life of multi-receive buffers.
#pragma once

#include "engine/reporter.h"

namespace weft {

class ReceiveReporter {
public:
    explicit ReceiveReporter(Pool<Receive>& receives) : receives_(&receives) {}

    void report_to(Reporter reporter) { reporter_ = reporter; }

    // Receives come from that pool from now on, and each counts as having these flags too.
    void serve(Pool<Receive>& receives, std::uint64_t added_flags)
    {
        receives_ = &receives;
        added_flags_ = added_flags;
    }

    Completions& queue() const { return reporter_.queue(); }

    // For a receive that wants an entry and no count, held the whole message, and is no slice.
    // Needs room.
    [[gnu::always_inline]] static void
    report_plain(const Receive& receive, const Envelope& envelope, EntrySink auto& entries)
    {
        entries.push_into_room(
            entry_for(receive.context, receive.buffer.first_piece().data(), envelope),
            envelope.source->reported_as);
    }

    void report_peek(const ReceiveRequest& peek, const Message* found);

    // Cuts the place for one message off a multi-receive buffer, and retires that if it is used up.
    Receive& cut_slice(Receive& whole, std::uint64_t size);

    // Gives back such a buffer, which is in no matcher, with the entry of its last message or else
    // with one of its own.
    void release(Receive& whole);

    // Each of these destroys the receive, which must not be in a matcher.
    void complete(Receive& receive, const Envelope& envelope);
    void complete_as_lost(Receive& receive, const Envelope& envelope);
    void complete_as_cancelled(Receive& receive, const Envelope& envelope);
    // For one that no message has matched: FI_ECANCELED, or the error of the peer that it names.
    void withdraw(Receive& receive, int error);

private:
    static fi_cq_tagged_entry entry_for(void* context, void* buffer, const Envelope& envelope)
    {
        return {context,     FI_RECV | envelope.flags, envelope.size, buffer, envelope.data,
                envelope.tag};
    }

    void finish(Receive& receive, const Envelope& envelope, std::optional<Failure> failure);

    Reporter reporter_;
    Pool<Receive>* receives_;
    std::uint64_t added_flags_ = 0;
};

} // namespace weft
