#include "coll/join.h"

#include "base/error.h"
#include "coll/signature.h"

namespace weft::coll {

Join::Join(Post& post, std::span<const fi_addr_t> addresses, Record own, Tag tag,
           std::function<void()> on_end)
    : post_(post), addresses_(addresses), self_(own.rank), tag_(tag), on_end_(std::move(on_end)),
      records_(addresses.size(), own)
{}

void Join::run()
{
    if (outgoing_.is_under_way || incoming_.is_under_way)
        return;
    const std::size_t members = records_.size();
    if (distance_ >= members) {
        check_ranks();
        return std::function{on_end_}();
    }

    const std::size_t distance = std::exchange(distance_, 2 * distance_);
    const std::size_t count = std::min(distance, members - distance);
    start(outgoing_, (self_ + members - distance) % members, records_.data(), count);
    start(incoming_, (self_ + distance) % members, &records_[distance], count);
    post_.schedule(*this); // Both may have failed at once.
}

void Join::start(Leg& leg, std::size_t partner, Record* first, std::size_t count)
{
    const iovec piece{first, count * sizeof(Record)};
    const BufferView records{{&piece, 1}, piece.iov_len};
    leg.partner = static_cast<Rank>(partner);
    leg.is_under_way = true;
    try {
        Peer& peer = post_.peer_at(addresses_[partner]);
        leg.peer.reset(&peer);
        if (&leg == &incoming_)
            post_.receive(peer, tag_, records, &leg);
        else
            post_.send(peer, tag_, records,
                       std::uint64_t{culprit_} << 32 | static_cast<std::uint32_t>(error_), &leg);
    } catch (const std::exception& error) {
        leg.is_under_way = false;
        note(code_of(error), self_, error.what());
    }
}

void Join::Leg::on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept
{
    if (failure)
        join.note(failure->code, partner, failure->text);
    else if (const auto error = static_cast<std::uint16_t>(entry.data); error != 0)
        join.note(error, static_cast<Rank>(entry.data >> 32), "another member has found it so");
    is_under_way = false;
    join.post_.schedule(join);
}

void Join::check_ranks()
{
    for (Rank rank = 0; rank < records_.size(); ++rank) {
        if (record_of(rank).rank != rank)
            note(FI_EINVAL, rank, "its set is not the same as this one");
    }
}

std::uint64_t Join::digest() const
{
    std::uint64_t hash = 0;
    for (Rank rank = 0; rank < records_.size(); ++rank)
        hash = mix(mix(hash, record_of(rank).endpoint), record_of(rank).group);
    return hash;
}

void Join::note(int error, Rank culprit, std::string_view text) noexcept
{
    if (error_ != 0)
        return;
    error_ = error;
    culprit_ = culprit;
    text.copy(text_.data(), text_.size() - 1);
}

std::string Join::cause() const
{
    return concat("member ", culprit_, " cannot join: ", text_.data());
}

} // namespace weft::coll
