#include "coll/group.h"

#include "base/error.h"

#include <numeric>

namespace weft::coll {

namespace {

// It is passed on, so it must come through this any number of times.
std::string as_text(std::string_view cause)
{
    std::string text{cause};
    std::replace_if(
        text.begin(), text.end(), [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    return text;
}

} // namespace

Group::Group(Post& post, Plan plan, HostId host, std::function<void(Group&)> on_rest)
    : post_(post), plan_(std::move(plan)), on_rest_(std::move(on_rest)),
      members_(plan_.addresses.size()), by_address_(size()),
      join_(std::make_unique<Join>(post, plan_.addresses,
                                   Join::Record{host, plan_.endpoint, id(), self()}, join_tag(),
                                   [this] { end_join(); }))
{
    std::iota(by_address_.begin(), by_address_.end(), 0);
    std::sort(by_address_.begin(), by_address_.end(),
              [&](Rank a, Rank b) { return plan_.addresses[a] < plan_.addresses[b]; });
}

Group::~Group()
{
    for (const List<Operation>* operations : {&active_, &spare_})
        operations->for_each([](Operation& operation) { delete &operation; });
}

std::optional<Rank> Group::rank_of(fi_addr_t address) const
{
    const auto found = std::partition_point(by_address_.begin(), by_address_.end(), [&](Rank rank) {
        return plan_.addresses[rank] < address;
    });
    return found != by_address_.end() && plan_.addresses[*found] == address ? std::optional{*found}
                                                                            : std::nullopt;
}

void Group::end_join()
{
    int error = join_->error();
    std::string cause = error != 0 ? join_->cause() : "";
    if (error == 0 && !has_left_) {
        try {
            std::vector<HostId> hosts(size());
            for (Rank rank = 0; rank < size(); ++rank) {
                hosts[rank] = join_->record_of(rank).host;
                members_[rank].id = join_->record_of(rank).group;
            }
            expect_digest(join_->digest());
            auto roster = std::make_unique<Roster>(hosts, self());
            steps_ = plan_agreement(*roster);
            // Already now, so that a death is noticed even by a member that is late to call.
            for (const Step& step : steps_)
                meet(step.partner);
            roster_ = std::move(roster);
        } catch (const std::exception& failure) {
            error = code_of(failure);
            cause = failure.what();
        }
    }

    if (error != 0)
        doom(0, error, cause);
    if (!has_left_)
        plan_.on_joined(error, cause);
    join_.reset();
    on_rest_(*this);
}

// ---- Operations

void Group::add_spare()
{
    spare_.push_back(*new Operation{*this});
    ++spare_count_;
}

std::vector<Peer*> Group::awaited_peers() const
{
    std::vector<Peer*> peers;
    active_.for_each([&](const Operation& operation) { operation.add_awaited(peers); });
    return peers;
}

// ---- Meeting and parting

void Group::acquaint(Rank rank, Peer& peer)
{
    if (members_[rank].peer.get())
        return;
    acquaintances_.push_back(rank);
    members_[rank].peer.reset(&peer);
}

void Group::greet(Rank rank)
{
    Member& member = members_[rank];
    if (!member.peer.get())
        acquaint(rank, post_.peer_at(plan_.addresses[rank]));
    tell(rank, {.kind = Notice::Kind::hello, .digest = digest_.value_or(0)});
    if (doom_.from != never)
        tell(rank, doom_);
    member.has_been_greeted = true;
    if (member.peer.get()->state == PeerState::failed)
        on_lost(*member.peer.get());
}

void Group::tell(Rank rank, Notice notice)
{
    notice.senders_group = id();
    notice.sender = self();
    notice.receiver = rank;
    send_notice(post_, *members_[rank].peer.get(), members_[rank].id, notice);
}

// Joins that are alike can meet the wrong ones. Then no operation must succeed.
void Group::expect_digest(std::uint64_t digest)
{
    if (std::exchange(digest_, digest).value_or(digest) != digest)
        doom(0, FI_EINVAL,
             "the members have joined different groups; give each set a comm_key of its own");
}

void Group::on_notice(Peer& source, const Notice& notice)
{
    if (notice.kind == Notice::Kind::hello)
        expect_digest(notice.digest);
    const Rank rank = notice.sender;
    if (rank >= size() || rank == self())
        return;
    Member& member = members_[rank];
    if (&source != (member.peer.get() ? member.peer.get() : post_.find_peer(plan_.addresses[rank])))
        return;

    switch (notice.kind) {
    case Notice::Kind::hello:
        member.has_greeted = true;
        member.id = notice.senders_group; // The join may not have ended here.
        acquaint(rank, source);
        if (doom_.from != never && !member.has_been_greeted)
            tell(rank, doom_);
        break;
    case Notice::Kind::doom:
        member.has_given_up = true;
        doom(notice.from, notice.error > 0 ? notice.error : FI_EIO, as_text(notice.cause()));
        break;
    case Notice::Kind::unknown: // If it knew of this member, it has said when it stopped.
        if (!member.has_greeted && !member.has_given_up)
            doom(oldest_open(), FI_ESHUTDOWN, concat("member ", rank, " has closed the group"));
        break;
    }
}

void Group::on_lost(const Peer& peer) noexcept
{
    for (const Rank rank : acquaintances_) {
        if (members_[rank].peer.get() != &peer || members_[rank].has_given_up)
            continue;
        try {
            doom(oldest_open(), peer.error,
                 concat("member ", rank, " is lost: ", peer.label(), ": ", peer.cause));
        } catch (const std::bad_alloc&) {
            doom(oldest_open(), peer.error, "a member is lost");
        }
    }
}

void Group::leave()
{
    has_left_ = true;
    doom(oldest_open(), FI_ESHUTDOWN, concat("member ", self(), " has closed the group"));
    post_.schedule(*this);
}

void Group::doom(Sequence from, int error, std::string_view cause) noexcept
{
    if (from >= doom_.from)
        return;
    doom_.from = from;
    doom_.error = error;
    doom_.set_cause(cause);
    post_.schedule(*this);
}

void Group::run()
{
    if (const Notice doom = doom_; doom.from < told_from_) {
        post_.engine().receiver().purge([&](std::uint64_t bits) {
            const Tag tag{bits};
            return tag.is_of_operation_in(id()) && is_void(tag);
        });
        for (const Rank rank : acquaintances_)
            tell(rank, doom);
        told_from_ = doom.from;
    }
    if (has_left_)
        on_rest_(*this);
}

} // namespace weft::coll
