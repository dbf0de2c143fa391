#include "relay.h"

namespace weft::test {

Relay::Relay(Name target, std::vector<Cut> cuts)
    : target_{std::move(target)}, cuts_{std::move(cuts)}
{}

void Relay::cut()
{
    for (const RelayedConnection& call : calls_)
        reset(call);
    calls_.clear();
}

void Relay::poll()
{
    if (listener_.has_caller()) {
        calls_.emplace_back(listener_, port_in(target_), recordings_.size());
        recordings_.emplace_back();
    }
    calls_.remove_if([&](RelayedConnection& call) {
        return !forward(call, from_client) || !forward(call, from_server);
    });
}

bool Relay::forward(RelayedConnection& call, Direction direction)
{
    const BareSocket& to = call.ends[1 - direction];
    std::optional<Bytes> bytes = call.ends[direction].take();
    if (!bytes) {
        to.stop_sending();
        call.has_ended[direction] = true;
        return !call.has_ended[1 - direction];
    }

    Bytes& recording = recordings_[call.number][direction];
    const bool is_doomed = call.number < cuts_.size() && cuts_[call.number].direction == direction;
    const std::size_t room = is_doomed ? cuts_[call.number].after - recording.size() : SIZE_MAX;
    const ByteView passing = ByteView{*bytes}.first(std::min(room, bytes->size()));
    if (!passing.empty())
        to.send(passing);
    recording.insert(recording.end(), passing.begin(), passing.end());
    if (passing.size() == bytes->size())
        return true;
    reset(call);
    return false;
}

void Relay::reset(const RelayedConnection& call)
{
    for (const BareSocket& end : call.ends)
        end.reset_when_closed();
    ++cuts_made_;
}

} // namespace weft::test
