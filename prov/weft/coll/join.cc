#include "coll/join.h"

namespace weft::coll {

void Join::run()
{
    if (!is_idle())
        return;
    const std::size_t members = records_.size();
    if (distance_ >= members) {
        for (Rank rank = 0; rank < members; ++rank) {
            if (record_of(rank).rank != rank)
                fail(FI_EINVAL, rank, "its set is not the same as this one");
        }
        return std::function{on_end_}();
    }

    const std::size_t distance = std::exchange(distance_, 2 * distance_);
    const std::size_t size = std::min(distance, members - distance) * sizeof(Record);
    exchange(outgoing_, holds_[0], (self_ + members - distance) % members, {records_.data(), size});
    exchange(incoming_, holds_[1], (self_ + distance) % members, {&records_[distance], size});
    wait();
}

void Join::exchange(Message& message, PeerHold& hold, std::size_t partner, iovec records)
try {
    Peer& peer = messenger_.peer_at(addresses_[partner]);
    hold.reset(&peer);
    post(message, static_cast<Rank>(partner), peer, [&] {
        const std::uint64_t data = std::uint64_t{culprit} << 32 | static_cast<std::uint32_t>(error);
        if (&message == &incoming_)
            messenger_.receive(peer, tag_, view_of(records), &message);
        else
            messenger_.send(peer, tag_, view_of(records), data, &message);
    });
} catch (const std::exception& exception) {
    fail(code_of(exception), self_, exception.what());
}

void Join::on_message_end(const Message& message, const Failure* failure) noexcept
{
    if (failure)
        fail(failure->code, message.partner, failure->text);
    else if (const auto code = static_cast<std::uint16_t>(message.data); code != 0)
        fail(code, static_cast<Rank>(message.data >> 32), "another member has reported it");
}

void Join::fail(int code, Rank rank, std::string_view text) noexcept
{
    if (error != 0)
        return;
    error = code;
    culprit = rank;
    text.copy(reason.data(), reason.size() - 1);
}

std::uint64_t Join::digest() const
{
    std::uint64_t hash = 0;
    for (Rank rank = 0; rank < records_.size(); ++rank)
        hash = mix(mix(hash, record_of(rank).endpoint), record_of(rank).group);
    return hash;
}

} // namespace weft::coll
