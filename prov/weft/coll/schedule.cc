#include "coll/schedule.h"

namespace weft::coll {

// Faulting fresh pages in costs more than most collectives that need this much.
constexpr std::size_t most_scratch_kept = 16_MiB;

Schedule::Entry& Schedule::next_entry(std::size_t expected_size)
{
    if (entries_used_ == entries_.size())
        entries_.push_back(std::make_unique<Entry>(*this));
    Entry& entry = *entries_[entries_used_++];
    entry.expected_size = expected_size;
    return entry;
}

BufferView Schedule::view_for(Entry& entry, BufferRef place, std::optional<BufferRef> own,
                              std::size_t size) const
{
    if (place.is_contiguous() && !own)
        return view_of(entry.piece = {place.data(), size});
    entry.buffer.reset(place, own.value_or(place), own ? &args().reducer : nullptr);
    return BufferView::of(entry.buffer, size);
}

void Schedule::send(Rank to, BufferRef from, std::size_t size)
{
    if (size == 0)
        return;
    const Group::Member& member = request_.group.connect(to);
    const Tag tag{member.id, request_.sequence, channel_};
    Entry& entry = next_entry(0);
    post(entry, to, *member.peer.get(), [&] {
        messenger_.send(*entry.peer, tag, view_for(entry, from, std::nullopt, size), 0, &entry);
    });
}

void Schedule::receive_reducing(Rank from, BufferRef into, std::optional<BufferRef> own,
                                std::size_t size)
{
    if (size == 0)
        return;
    const Tag tag{request_.group.id(), request_.sequence, channel_};
    Entry& entry = next_entry(size);
    post(entry, from, *request_.group.connect(from).peer.get(),
         [&] { messenger_.receive(*entry.peer, tag, view_for(entry, into, own, size), &entry); });
}

void Schedule::on_message_end(const Message& message, const Failure* failure) noexcept
{
    const std::size_t expected = static_cast<const Entry&>(message).expected_size;
    if (failure)
        request_.group.revoke(request_.sequence, failure->code, message.partner, failure->text);
    else if (expected != 0 && message.size != expected)
        request_.group.revoke(request_.sequence, FI_EINVAL, message.partner,
                              "it has sent less than its share");
}

void Schedule::run()
{
    entries_used_ = 0;
    try {
        if (is_running() && !request_.group.is_revoked(request_.sequence)) {
            waiting_.resume();
            if (!task_.handle().done())
                return;
            task_.await_resume();
        }
    } catch (const std::exception& error) {
        request_.group.revoke(request_.sequence, error);
        return wait();
    }

    task_ = {};
    by_host_.reset();
    if (scratch_.size() > most_scratch_kept)
        scratch_ = {};
    request_.on_schedule_end();
}

void Schedule::add_awaited(std::vector<Peer*>& peers) const
{
    for (const std::unique_ptr<Entry>& entry : entries_) {
        if (entry->peer)
            peers.push_back(entry->peer);
    }
}

} // namespace weft::coll
