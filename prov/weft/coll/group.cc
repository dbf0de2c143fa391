#include "coll/group.h"

#include <numeric>

namespace weft::coll {

Group::Group(Messenger& messenger, Config config, HostId host, std::function<void(Group&)> on_idle)
    : messenger_(messenger), config_(std::move(config)), on_idle_(std::move(on_idle)),
      members_(config_.addresses.size()), by_address_(size()),
      join_(std::make_unique<Join>(messenger, config_.addresses,
                                   Join::Record{host, config_.endpoint, id(), self()}, join_tag(),
                                   [this] { end_join(); }))
{
    std::iota(by_address_.begin(), by_address_.end(), 0);
    std::ranges::sort(by_address_, {}, [&](Rank rank) { return config_.addresses[rank]; });
}

Group::~Group()
{
    for (const List<RequestBase>* requests : {&active_, &spare_})
        requests->for_each([](RequestBase& request) { delete &request; });
}

std::optional<Rank> Group::rank_of(fi_addr_t address) const
{
    const auto is_before = [&](Rank rank) { return config_.addresses[rank] < address; };
    const auto found = std::partition_point(by_address_.begin(), by_address_.end(), is_before);
    if (found == by_address_.end() || config_.addresses[*found] != address)
        return std::nullopt;
    return *found;
}

void Group::end_join()
{
    if (join_->error == 0 && !has_left_) {
        try {
            std::vector<HostId> hosts(size());
            for (Rank rank = 0; rank < size(); ++rank) {
                hosts[rank] = join_->record_of(rank).host;
                members_[rank].id = join_->record_of(rank).group;
            }
            check_digest(join_->digest());
            auto topology = std::make_unique<Topology>(hosts, self());
            // Connecting now lets a member notice a death even if it is late to call.
            for (const Step& step : topology->allreduce_steps())
                connect(step.partner);
            topology_ = std::move(topology);
        } catch (const std::exception& error) {
            join_->fail(code_of(error), self(), error.what());
        }
    }

    std::optional<Failure> failure;
    if (join_->error != 0) {
        revoke(0, join_->error, join_->culprit, join_->reason.data());
        failure = failure_of(join_->error, join_->culprit, " cannot join: ", join_->reason.data());
    }
    if (!has_left_)
        config_.on_joined(failure ? &*failure : nullptr);
    join_.reset();
    on_idle_(*this);
}

std::vector<Peer*> Group::awaited_peers() const
{
    std::vector<Peer*> peers;
    active_.for_each([&](const RequestBase& request) { request.add_awaited(peers); });
    return peers;
}

// ---- Control messages

void Group::add_connected(Rank rank, Peer& peer)
{
    if (members_[rank].peer.get())
        return;
    connected_ranks_.push_back(rank);
    members_[rank].peer.reset(&peer);
}

void Group::send_hello(Rank rank)
{
    Member& member = members_[rank];
    if (!member.peer.get())
        add_connected(rank, messenger_.peer_at(config_.addresses[rank]));
    send(rank, {.kind = ControlMessage::Kind::hello, .digest = digest_.value_or(0)});
    if (revoke_.from != never)
        send(rank, revoke_);
    member.is_hello_sent = true;
    if (member.peer.get()->state == PeerState::failed)
        on_lost(*member.peer.get());
}

void Group::send(Rank rank, ControlMessage message)
{
    message.senders_group = id();
    message.sender = self();
    message.receiver = rank;
    message.send(messenger_, *members_[rank].peer.get(), members_[rank].id);
}

// Joins with the same fingerprint can get each other's messages. Then no collective may succeed.
void Group::check_digest(std::uint64_t digest)
{
    if (std::exchange(digest_, digest).value_or(digest) != digest)
        revoke(0, FI_EINVAL, no_rank,
               "the members have joined different groups; give each set a comm_key of its own");
}

void Group::on_control(Peer& source, const ControlMessage& message)
{
    if (message.kind == ControlMessage::Kind::hello)
        check_digest(message.digest);
    const Rank rank = message.sender;
    if (rank >= size() || rank == self())
        return;
    Member& member = members_[rank];
    const Peer* known = member.peer.get();
    if (&source != (known ? known : messenger_.find_peer(config_.addresses[rank])))
        return;

    switch (message.kind) {
    case ControlMessage::Kind::hello:
        member.is_hello_received = true;
        member.id = message.senders_group; // The join may not have ended here.
        add_connected(rank, source);
        if (revoke_.from != never && !member.is_hello_sent)
            send(rank, revoke_);
        break;
    case ControlMessage::Kind::revoke:
        member.has_revoked = true;
        // If it closed because of a failure, a send to it can fail before this message is read.
        if (revoke_.from == message.from && revoke_.error == FI_ESHUTDOWN &&
            revoke_.culprit == rank)
            revoke_.from = never;
        revoke(message.from, message.error > 0 ? message.error : FI_EIO, message.culprit,
               message.reason());
        break;
    case ControlMessage::Kind::unknown_group: // If it knew of this member, it has sent a revoke.
        if (!member.is_hello_received && !member.has_revoked)
            revoke(oldest_open(), FI_ESHUTDOWN, rank, "");
        break;
    }
}

// ---- Failure

void Group::on_lost(const Peer& peer) noexcept
{
    for (const Rank rank : connected_ranks_) {
        if (members_[rank].peer.get() != &peer || members_[rank].has_revoked)
            continue;
        try {
            revoke(oldest_open(), peer.error, rank, concat(peer.label(), ": ", peer.cause));
        } catch (const std::bad_alloc&) {
            revoke(oldest_open(), peer.error, rank, peer.cause);
        }
    }
}

void Group::leave()
{
    has_left_ = true;
    revoke(oldest_open(), FI_ESHUTDOWN, self(), "");
    messenger_.defer(*this);
}

void Group::revoke(Sequence from, int error, Rank culprit, std::string_view reason) noexcept
{
    if (from >= revoke_.from)
        return;
    revoke_.from = from;
    revoke_.error = error;
    revoke_.culprit = culprit;
    auto& text = revoke_.text;
    revoke_.text_size = static_cast<std::uint32_t>(reason.copy(text.data(), text.size()));
    // The reason may be a peer's. Escapes would grow each time that it is passed on.
    std::ranges::replace_if(
        text, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    messenger_.defer(*this);
}

void Group::run()
{
    if (const ControlMessage message = revoke_; message.from < spread_from_) {
        messenger_.engine().receiver().purge([&](std::uint64_t bits) {
            const Tag tag{bits};
            return tag.is_of_collective_in(id()) && is_revoked(tag);
        });
        for (const Rank rank : connected_ranks_)
            send(rank, message);
        spread_from_ = message.from;
    }
    if (has_left_)
        on_idle_(*this);
}

Failure Group::revocation() const
{
    if (revoke_.error == FI_ESHUTDOWN)
        return failure_of(revoke_.error, revoke_.culprit, " ", "has closed the group");
    const bool is_lost = cause_of(revoke_.error) != FI_WEFT_CAUSE_OTHER;
    return failure_of(revoke_.error, revoke_.culprit, is_lost ? " is lost: " : ": ",
                      revoke_.reason());
}

// A peer may have named the culprit, so it need not be a rank.
Failure Group::failure_of(int error, Rank culprit, std::string_view verb,
                          std::string_view reason) const
{
    Failure failure{.entry = {}, .code = error, .details = {.is_mismatch = error == FI_EINVAL}};
    if (culprit < size()) {
        failure.text = concat("member ", culprit, verb);
        failure.details.address = config_.addresses[culprit];
        failure.details.rank = static_cast<int>(culprit);
        failure.details.reason_start = failure.text.size();
    }
    failure.text += reason;
    return failure;
}

} // namespace weft::coll
