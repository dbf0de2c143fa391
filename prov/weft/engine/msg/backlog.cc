#include "engine/msg/backlog.h"

namespace weft {

void Backlog::add(const Message& message)
{
    const Envelope& envelope = message.envelope;
    BacklogShare& share = envelope.source->receiver.backlog;
    const std::size_t cost = cost_of(envelope.size, message.is_uncredited);
    share.bytes += cost;
    share.newest_kind = envelope.flags & message_kinds;
    bytes_ += cost;
    heap_usage_.hold(cost);
}

void Backlog::remove(const Message& message, const Completions& queue) noexcept
{
    Peer& peer = *message.envelope.source;
    const std::size_t cost = cost_of(message.envelope.size, message.is_uncredited);
    peer.receiver.backlog.bytes -= cost;
    peer.receiver.backlog.overcommit -= std::min(peer.receiver.backlog.overcommit, cost);
    peer.receiver.backlog.idle_reviews = 0;
    peer.receiver.backlog.untaken_reviews = 0;
    bytes_ -= cost;
    heap_usage_.release(cost);
    if (held_.empty())
        return;
    try {
        if (!held_.is_listed(peer) || !try_grant(peer, queue))
            try_grant(held_.first(), queue);
    } catch (const std::bad_alloc&) { // The next review tries again.
    }
}

void Backlog::on_request(Peer& peer, const Completions& queue)
{
    if (held_.is_listed(peer))
        throw Error(FI_EIO, "it asks for a second batch of messages before it has the first");
    peer.answers.add(sizeof(CountFrame), peer.outbox);
    held_.push_back(peer);
    if (!try_grant(peer, queue)) {
        wants_review_ = true;
        ready_list_.add_urgent(peer);
    }
}

void Backlog::on_ended(Peer& peer)
{
    held_.exclude(peer);
    promised_ -= std::exchange(peer.receiver.backlog.current_batch, 0);
    promised_ -= std::exchange(peer.receiver.backlog.next_batch, 0);
}

// For a peer that is held back.
bool Backlog::try_grant(Peer& peer, const Completions& queue)
{
    if (queue.unread() > limits_.unread_entries + entry_overcommit_)
        return false;
    BacklogShare& share = peer.receiver.backlog;
    std::uint32_t batch = spare_batch();
    if (batch == 0 && share.bytes >= least_share() + share.overcommit)
        return false;
    batch = std::max(batch, limits_.least_batch);
    ready_list_.answer(peer, CountFrame{{FrameType::window_update}, batch});
    // The sender has begun the last batch that it was given, so the one before is used up.
    promised_ += batch;
    promised_ -= std::exchange(share.current_batch, std::exchange(share.next_batch, batch));
    held_.remove(peer);
    return true;
}

// A part of the room that is left, so that the next sender finds some too. 0 if there is none.
std::uint32_t Backlog::spare_batch()
{
    if (bytes_ >= limits_.bytes)
        return 0;
    const std::size_t room = (limits_.bytes - bytes_) / largest_cost;
    const auto batch = static_cast<std::uint32_t>(std::clamp<std::size_t>(
        (room - std::min(room, promised_)) / 4, limits_.least_batch, SendWindow::largest_batch));
    return heap_usage_.allows((promised_ + batch) * largest_cost) ? batch : 0;
}

void Backlog::review(const Completions& queue, bool is_polling,
                     const std::function<Need(const Peer&)>& need_for)
{
    review_entries(queue, is_polling);

    std::vector<Peer*> maybe_needed;
    held_.for_each([&](Peer& peer) {
        const Need need = need_for(peer);
        ++peer.receiver.backlog.untaken_reviews;
        if (is_polling || need != Need::none)
            ++peer.receiver.backlog.idle_reviews;
        if (peer.receiver.backlog.idle_reviews < patience)
            return;
        if (need == Need::likely)
            peer.receiver.backlog.allow_overcommit(limits_.overcommit);
        else if (need == Need::possible)
            maybe_needed.push_back(&peer);
    });

    // These may be ordinary senders to a slow receiver, so they share one step in each period.
    if (!maybe_needed.empty() && ++reviews_since_slow_ >= slow_period &&
        heap_usage_.allows(limits_.overcommit)) {
        reviews_since_slow_ = 0;
        maybe_needed.resize(std::min(maybe_needed.size(),
                                     std::max<std::size_t>(limits_.overcommit / least_share(), 1)));
        for (Peer* peer : maybe_needed)
            peer->receiver.backlog.allow_overcommit(limits_.overcommit / maybe_needed.size());
    }
    held_.for_each([&](Peer& peer) { try_grant(peer, queue); });
}

// An application that polls and reads no entry may be waiting for a counter.
void Backlog::review_entries(const Completions& queue, bool is_polling)
{
    const std::size_t unread = queue.unread();
    if (std::exchange(entries_read_, queue.read_count()) != queue.read_count() ||
        unread <= limits_.unread_entries) {
        reviews_unread_ = 0;
        entry_overcommit_ = 0;
    } else if (is_polling && ++reviews_unread_ % slow_period == 0) {
        entry_overcommit_ = unread;
    }
}

} // namespace weft
