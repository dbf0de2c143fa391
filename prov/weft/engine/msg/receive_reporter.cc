#include "engine/msg/receive_reporter.h"

namespace weft {
namespace {

fi_cq_tagged_entry unmatched_entry(void* context, std::uint64_t flags, const Pattern& pattern)
{
    return {context,    FI_RECV | (flags & (message_kinds | FI_MULTI_RECV)), 0, nullptr, 0,
            pattern.tag};
}

} // namespace

void ReceiveReporter::report_peek(const ReceiveRequest& peek, const Message* found)
{
    // The entry is the whole point of a peek, so it does not depend on FI_COMPLETION.
    if (found) {
        reporter_.queue().push(entry_for(peek.context, nullptr, found->envelope),
                               found->envelope.source->reported_as);
    } else {
        // Short enough to need no allocation: MPI_Iprobe is called in tight loops.
        reporter_.queue().fail({.entry = unmatched_entry(peek.context, peek.flags, peek.pattern),
                                .code = FI_ENOMSG,
                                .text = "nothing matches"});
    }
}

Receive& ReceiveReporter::cut_slice(Receive& whole, std::uint64_t size)
{
    receives_->reserve(1);
    const iovec piece = whole.buffer.take_front(std::min(size, whole.buffer.size()));
    Receive& slice =
        receives_->make(ReceiveRequest{.buffer = {{&piece, 1}, piece.iov_len},
                                       .pattern = whole.pattern,
                                       .flags = (whole.flags & ~FI_MULTI_RECV) | Receive::is_slice,
                                       .context = whole.context});
    slice.whole = &whole;
    ++whole.open_slices;
    whole.is_partly_filled |= piece.iov_len > 0;
    if (whole.buffer.size() < std::max<std::size_t>(whole.least_room, 1))
        whole.flags |= Receive::is_retired;
    return slice;
}

void ReceiveReporter::release(Receive& whole)
{
    whole.flags |= Receive::is_retired;
    if (whole.open_slices > 0)
        return;
    reporter_.queue().push({whole.context, FI_MULTI_RECV, 0, nullptr, 0, 0}, FI_ADDR_NOTAVAIL);
    receives_->destroy(whole);
}

void ReceiveReporter::complete(Receive& receive, const Envelope& envelope)
{
    const std::size_t room = receive.buffer.size();
    if (envelope.size <= room && ((receive.flags | added_flags_) & FI_SOURCE_ERR) &&
        !(receive.flags & (FI_DISCARD | FI_COLLECTIVE)) &&
        envelope.source->address == FI_ADDR_NOTAVAIL) {
        return finish(receive, envelope,
                      Failure{.entry = {},
                              .code = FI_EADDRNOTAVAIL,
                              .text = envelope.source->raw_address,
                              .is_text_an_address = true});
    }
    if (envelope.size <= room || (receive.flags & FI_DISCARD))
        return finish(receive, envelope, std::nullopt);
    finish(receive, envelope,
           Failure{.entry = {},
                   .code = FI_ETRUNC,
                   .overflow = envelope.size - room,
                   .text = concat(envelope.source->label(), ": its message of ", envelope.size,
                                  " bytes does not fit a receive of ", room)});
}

void ReceiveReporter::complete_as_lost(Receive& receive, const Envelope& envelope)
{
    if (receive.flags & FI_DISCARD)
        return finish(receive, envelope, std::nullopt);
    const Peer& peer = *envelope.source;
    const bool has_failed = peer.state == PeerState::failed;
    finish(
        receive, envelope,
        Failure{.entry = {},
                .code = has_failed ? peer.error : FI_ESHUTDOWN,
                .text = concat(peer.label(), ": its message of ", envelope.size, " bytes is lost: ",
                               has_failed ? peer.cause : "it closed before the match")});
}

void ReceiveReporter::complete_as_cancelled(Receive& receive, const Envelope& envelope)
{
    if (receive.flags & FI_DISCARD)
        return finish(receive, envelope, std::nullopt);
    finish(receive, envelope,
           Failure{.entry = {},
                   .code = FI_ECANCELED,
                   .text = concat(envelope.source->label(),
                                  ": receiving was ended while its message came in")});
}

void ReceiveReporter::finish(Receive& receive, const Envelope& envelope,
                             std::optional<Failure> failure)
{
    fi_cq_tagged_entry entry =
        entry_for(receive.context, receive.buffer.first_piece().data(), envelope);

    // Slices finish in any order, and only the last entry of all may release the buffer.
    Receive* whole = receive.flags & Receive::is_slice ? receive.whole : nullptr;
    const bool is_last = whole && whole->open_slices == 1 && (whole->flags & Receive::is_retired);
    const bool releases = is_last && whole->withdrawn_with == 0;
    if (releases)
        entry.flags |= FI_MULTI_RECV;

    const std::uint64_t flags = receive.flags | (receive.flags & FI_DISCARD ? 0 : added_flags_);
    if (failure) {
        if (!failure->is_text_an_address)
            entry.len = failure->code == FI_ETRUNC ? receive.buffer.size() : 0;
        failure->entry = entry;
        failure->details.address = envelope.source->address;
        reporter_.fail(std::move(*failure), flags);
    } else {
        reporter_.succeed(entry, flags | (releases ? FI_COMPLETION : 0), envelope.size,
                          envelope.source->reported_as);
    }

    receives_->destroy(receive);
    if (whole)
        --whole->open_slices;
    if (releases)
        receives_->destroy(*whole);
    else if (is_last)
        withdraw(*whole, whole->withdrawn_with);
}

void ReceiveReporter::withdraw(Receive& receive, int error)
{
    if ((receive.flags & FI_MULTI_RECV) && receive.open_slices > 0) {
        receive.flags |= Receive::is_retired;
        receive.withdrawn_with = error;
        return;
    }
    const Peer* source = receive.pattern.source;
    reporter_.fail({.entry = unmatched_entry(receive.context, receive.flags, receive.pattern),
                    .code = error,
                    .text = error == FI_ECANCELED ? "was cancelled"
                                                  : concat(source->label(), ": ", source->cause),
                    .details = {source ? source->address : FI_ADDR_NOTAVAIL}},
                   receive.flags | added_flags_);
    receives_->destroy(receive);
}

} // namespace weft
