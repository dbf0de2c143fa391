// How receives end: their completion entries, and the life of multi-receive buffers.
#include "engine/msg/receiver.h"
#include "mem/device/device_buffer.h"

namespace weft {
namespace {

fi_cq_tagged_entry unmatched_entry(void* context, std::uint64_t flags, const Pattern& pattern)
{
    return {context,    FI_RECV | (flags & (message_kinds | FI_MULTI_RECV)), 0, nullptr, 0,
            pattern.tag};
}

// A multi-receive buffer has a wrapper only if it is on a device, and then each slice needs its
// own.
void wrap_slice(ReceiveRequest& slice, const ContextWrapper& whole)
{
    auto wrapper = std::make_unique<ContextWrapper>(ContextWrapper{whole.context, nullptr});
    const iovec piece = slice.buffer.pieces.front();
    wrapper->buffer = piece.iov_base;
    slice.buffer = BufferView::of(
        wrapper->keep(std::make_unique<device::DeviceBuffer>(
            whole.generics.front()->device_run().device->shared_from_this(),
            device::Placement{static_cast<std::byte*>(piece.iov_base), piece.iov_len})),
        piece.iov_len);
    slice.context = wrapper.release();
}

} // namespace

void Receiver::report_peek(const ReceiveRequest& peek, const Message* found)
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

// Cuts the place for one message off a multi-receive buffer, and retires that if it is used up.
Receive& Receiver::cut_slice(Receive& whole, std::uint64_t size)
{
    queue_->receives.reserve(1);
    const iovec piece{whole.buffer.first_piece().data(), std::min(size, whole.buffer.size())};
    const std::uint64_t flags = (whole.flags & ~FI_MULTI_RECV) | Receive::is_slice;
    ReceiveRequest request{{{&piece, 1}, piece.iov_len}, whole.pattern, flags, whole.context};
    if (const ContextWrapper* wrapper = wrapper_of(whole.context, whole.flags))
        wrap_slice(request, *wrapper);
    Receive& slice = queue_->receives.make(request);
    whole.buffer.drop_front(piece.iov_len);
    slice.whole = &whole;
    ++whole.multi.open_slices;
    whole.multi.is_partly_filled |= piece.iov_len > 0;
    if (whole.buffer.size() < std::max<std::size_t>(whole.multi.least_room, 1))
        whole.flags |= Receive::is_retired;
    return slice;
}

// For one that has not been reported.
void Receiver::destroy_whole(Receive& whole)
{
    delete wrapper_of(whole.context, whole.flags);
    queue_->receives.destroy(whole);
}

// Gives back such a buffer, with the entry of its last message or else with one of its own.
void Receiver::release(Receive& whole)
{
    whole.flags |= Receive::is_retired;
    if (whole.multi.open_slices > 0)
        return;
    reporter_.queue().push(
        {context_of(whole.context, whole.flags), FI_MULTI_RECV, 0, nullptr, 0, 0},
        FI_ADDR_NOTAVAIL);
    destroy_whole(whole);
}

void Receiver::report(Receive& receive, const Envelope& envelope)
{
    const std::size_t room = receive.buffer.size();
    if (envelope.size > room && !(receive.flags & FI_DISCARD)) {
        fail(receive, envelope, FI_ETRUNC,
             concat("its message of ", envelope.size, " bytes does not fit a receive of ", room));
    } else if (((receive.flags | added_flags_) & FI_SOURCE_ERR) &&
               !(receive.flags & FI_COLLECTIVE) && envelope.source->address == FI_ADDR_NOTAVAIL) {
        finish(receive, envelope,
               Failure{{}, FI_EADDRNOTAVAIL, 0, envelope.source->raw_address, true});
    } else {
        finish(receive, envelope, std::nullopt);
    }
}

void Receiver::fail(Receive& receive, const Envelope& envelope, int error, std::string_view cause)
{
    const std::size_t overflow = error == FI_ETRUNC ? envelope.size - receive.buffer.size() : 0;
    finish(receive, envelope,
           Failure{{}, error, overflow, concat(envelope.source->label(), ": ", cause)});
}

void Receiver::finish(Receive& receive, const Envelope& envelope, std::optional<Failure> failure)
{
    fi_cq_tagged_entry entry =
        entry_for(receive.context, receive.buffer.first_piece().data(), envelope);

    // Slices finish in any order, and only the last entry of all may release the buffer.
    Receive* whole = receive.flags & Receive::is_slice ? receive.whole : nullptr;
    const bool is_last =
        whole && whole->multi.open_slices == 1 && (whole->flags & Receive::is_retired);
    const bool releases = is_last && whole->multi.withdrawn_with == 0;
    if (releases)
        entry.flags |= FI_MULTI_RECV;

    const std::uint64_t flags = receive.flags | (receive.flags & FI_DISCARD ? 0 : added_flags_);
    if (failure && !(receive.flags & FI_DISCARD)) {
        if (!failure->is_text_an_address)
            entry.len = failure->code == FI_ETRUNC ? receive.buffer.size() : 0;
        failure->entry = entry;
        failure->details.address = envelope.source->address;
        reporter_.fail(std::move(*failure), flags);
    } else {
        reporter_.succeed(entry, flags | (releases ? FI_COMPLETION : 0), envelope.size,
                          envelope.source->reported_as);
    }

    queue_->receives.destroy(receive);
    if (whole)
        --whole->multi.open_slices;
    if (releases)
        destroy_whole(*whole);
    else if (is_last)
        withdraw(*whole, whole->multi.withdrawn_with);
}

// For one that no message has matched: FI_ECANCELED, or the error of the peer that it names.
void Receiver::withdraw(Receive& receive, int error)
{
    if ((receive.flags & FI_MULTI_RECV) && receive.multi.open_slices > 0) {
        receive.flags |= Receive::is_retired;
        receive.multi.withdrawn_with = error;
        return;
    }
    const Peer* source = receive.pattern.source;
    reporter_.fail({.entry = unmatched_entry(receive.context, receive.flags, receive.pattern),
                    .code = error,
                    .text = error == FI_ECANCELED ? "was cancelled"
                                                  : concat(source->label(), ": ", source->cause),
                    .details = {source ? source->address : FI_ADDR_NOTAVAIL}},
                   receive.flags | added_flags_);
    queue_->receives.destroy(receive);
}

} // namespace weft
