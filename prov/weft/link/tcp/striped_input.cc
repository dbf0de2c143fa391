#include "link/tcp/striped_input.h"

#include <rdma/fi_errno.h>

namespace weft::tcp {

StripedInput::StripedInput(Subflow& primary, Fd map, StreamPosition position, const LinkUser& user,
                           const Subflow::Watcher& watcher)
    : primary_(primary), user_(user), watcher_(watcher), map_(std::move(map), user, watcher),
      reader_(position)
{}

bool StripedInput::try_add(SubflowId id, Fd& socket)
{
    // Some may be spares, and some closed but not read to their end.
    if (id == SubflowId::primary || subflows_.size() >= 3 * most_subflows || subflows_.contains(id))
        return false;
    subflows_.try_emplace(id, std::move(socket), user_, watcher_);
    return true;
}

StripedInput::Source StripedInput::next()
{
    source_ = reader_.next();
    if (reader_.take_receipt()) {
        const iovec receipt{const_cast<std::byte*>(&stripe_receipt), 1};
        // A peer that has exited needs none, and its stripes still come.
        if (map_.send({&receipt, 1}) == 0 && map_.error() == 0)
            throw Error(FI_EIO, "it does not take the receipts for its stripes");
    }
    if (!source_ || (!source_->is_bounded() && has_lost_primary_))
        return {};
    if (source_->subflow == SubflowId::primary)
        return {&primary_, source_->most};
    if (const auto found = subflows_.find(source_->subflow); found != subflows_.end())
        return {&found->second, source_->most};
    cause_ = "one of its subflows has gone";
    return {};
}

void StripedInput::on_read(const Source& source, Subflow::Received received)
{
    reader_.on_read(received.size);
    if (received.has_ended && source.most == SIZE_MAX)
        has_lost_primary_ = true;
    else if (received.has_ended)
        cause_ = source.subflow->cause();
}

bool StripedInput::read_map()
{
    if (has_broken() || (source_ && source_->is_bounded()))
        return false;
    const MutableBytes room = reader_.room();
    const iovec piece{room.data(), room.size()};
    const Subflow::Received received = map_.receive({&piece, 1});
    reader_.on_map_read(received.size);
    // If a reset has lost a stripe, its writer will notice.
    if (received.has_ended && reader_.is_at_rest())
        is_over_ = true;
    else if (received.has_ended)
        cause_ = map_.cause();
    return received.size > 0;
}

bool StripedInput::watch(bool is_on)
{
    const bool is_bounded = source_ && source_->is_bounded();
    map_.watch(is_on && !is_bounded ? EPOLLIN : 0U);
    for (auto& [id, subflow] : subflows_)
        subflow.watch(is_on && is_bounded && id == source_->subflow ? EPOLLIN : 0U);
    return source_ && source_->subflow == SubflowId::primary && (is_bounded || !has_lost_primary_);
}

void StripedInput::close_ended()
{
    for (auto entry = subflows_.begin(); entry != subflows_.end();) {
        std::byte first;
        const iovec piece{&first, 1};
        const bool is_next = source_ && source_->subflow == entry->first;
        const bool has_ended = !is_next && entry->second.receive({&piece, 1}, MSG_PEEK).has_ended;
        entry = has_ended ? subflows_.erase(entry) : std::next(entry);
    }
}

void StripedInput::reset_at_close() const
{
    map_.reset_at_close();
    for (const auto& [id, subflow] : subflows_)
        subflow.reset_at_close();
}

} // namespace weft::tcp
