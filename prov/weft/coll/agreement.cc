#include "coll/agreement.h"

#include "base/error.h"
#include "coll/group.h"

#include <bit>

namespace weft::coll {

using Intake = Step::Intake;

std::vector<Step> plan_agreement(const Roster& roster)
{
    const Team neighbours = roster.neighbours();
    const Team leaders = roster.leaders();
    const std::size_t paired = std::bit_floor(leaders.size);

    // A binomial tree. The leaders that have no partner hang under those that have.
    std::vector<Rank> children;
    std::optional<Rank> parent;
    for (std::size_t bit = 1; bit < neighbours.size && !parent; bit *= 2) {
        if (neighbours.self & bit)
            parent = neighbours.at(neighbours.self - bit);
        else if (neighbours.self + bit < neighbours.size)
            children.push_back(neighbours.at(neighbours.self + bit));
    }
    if (!parent && leaders.self >= paired)
        parent = leaders.at(leaders.self - paired);
    if (!parent && leaders.self + paired < leaders.size)
        children.push_back(leaders.at(leaders.self + paired));

    std::vector<Step> steps;
    steps.reserve(children.size());
    for (const Rank child : children)
        steps.push_back({child, false, Intake::after_own});
    if (parent)
        steps.push_back({*parent, true, Intake::in_place_of_own});
    for (std::size_t bit = 1; bit < paired && !parent; bit *= 2)
        steps.push_back({leaders.at(leaders.self ^ bit), true,
                         leaders.self & bit ? Intake::before_own : Intake::after_own});
    for (; !children.empty(); children.pop_back())
        steps.push_back({children.back(), true, Intake::none});
    return steps;
}

[[gnu::noinline]] void Agreement::hand_over(Leg& leg, Peer& peer, Tag tag, iovec piece)
{
    const Post& post = operation_.group().post();
    const BufferView message{{&piece, 1}, piece.iov_len};
    leg.peer = &peer; // The outcome may come before the call returns.
    try {
        if (&leg == &outgoing_)
            post.send(peer, tag, message, signature_.size, &leg);
        else
            post.receive(peer, tag, message, &leg);
    } catch (...) {
        leg.peer = nullptr;
        throw;
    }
}

[[gnu::always_inline]] inline void Agreement::begin(const Step& step)
{
    Group& group = operation_.group();
    const Post& post = group.post();
    const Group::Member& partner = group.meet(step.partner);
    Peer& peer = *partner.peer.get();

    if (step.sends) {
        const Tag tag{partner.id, operation_.sequence(), 0};
        const iovec piece = message_at(own_, is_in_conflict_ ? sizeof(Conflict) : image_.size());
        if (piece.iov_len <= inject_size)
            post.inject(peer, tag, piece, signature_.size);
        else
            hand_over(outgoing_, peer, tag, piece);
    }
    if (step.intake != Intake::none) {
        const Tag tag{group.id(), operation_.sequence(), 0};
        const iovec piece = message_at(heard_, std::max(image_.size(), sizeof(Conflict)));
        has_heard_ = true;
        if (post.try_receive(peer, tag, piece, incoming_))
            incoming_.peer = &peer;
        else
            hand_over(incoming_, peer, tag, piece);
    }
}

[[gnu::always_inline]] inline void Agreement::take_in(const Step& step)
{
    const Signature heard{incoming_.data, load<Signature::Brief>(message_at(heard_, 0).iov_base)};
    const auto has_size = [&](std::size_t size) {
        return incoming_.whole_size == sizeof heard.brief + size;
    };
    if (heard.size != signature_.size || heard.brief != signature_.brief ||
        !has_size(image_.size())) [[unlikely]] {
        return heard.brief.form == Signature::in_conflict && has_size(sizeof(Conflict))
                   ? declare(load<Conflict>(heard_))
                   : declare({{signature_, heard}, {operation_.group().self(), step.partner}});
    }

    if (step.intake != Intake::after_own)
        std::swap(own_, heard_);
    if (step.intake != Intake::in_place_of_own && image_.size() > 0)
        image_.reducer().apply(own_, own_, heard_, image_.size());
}

[[gnu::always_inline]] inline bool Agreement::advance() noexcept
{
    const Group& group = operation_.group();
    try {
        while (is_at_rest() && !group.is_doomed(operation_.sequence())) {
            if (std::exchange(has_heard_, false) && !is_in_conflict_)
                take_in(next_step_[-1]);
            if (next_step_ == std::to_address(group.steps().end()))
                break;
            begin(*next_step_++);
        }
    } catch (const std::exception& error) {
        operation_.fail(code_of(error), error.what());
    }
    is_awaiting_ = !is_at_rest();
    return !is_awaiting_;
}

void Agreement::start()
{
    const Group& group = operation_.group();
    image_.plan(operation_.call(), group.roster());
    const Signature signature = Signature::of(operation_.call(), group.size());
    // As one word: a wide load of what narrow stores have just written would wait for them.
    const auto brief = std::bit_cast<std::uint64_t>(signature.brief);
    signature_ = {signature.size, std::bit_cast<Signature::Brief>(brief)};
    next_step_ = group.steps().data();
    has_heard_ = is_in_conflict_ = false;

    static_assert(sizeof(Conflict) <= cache_line);
    const std::size_t each = (image_.size() / cache_line + 2) * cache_line;
    own_ = memory_.with_room_for(2 * each) + cache_line;
    heard_ = own_ + each;
    std::memcpy(message_at(own_, 0).iov_base, &brief, sizeof brief);
    image_.fill(own_);

    if (advance())
        group.post().schedule(*this);
}

void Agreement::run()
{
    is_awaiting_ = false;
    if (advance())
        operation_.on_agreement_end();
}

void Agreement::Leg::on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept
{
    data = entry.data;
    whole_size = entry.len + (failure ? failure->overflow : 0);
    if (failure && failure->code != FI_ETRUNC)
        agreement.operation_.fail(failure->code, failure->text);
    if (std::exchange(peer, nullptr) && agreement.is_awaiting_ && agreement.is_at_rest())
        agreement.operation_.group().post().schedule(agreement);
}

void Agreement::declare(const Conflict& conflict)
{
    is_in_conflict_ = true;
    Signature::Brief brief = signature_.brief;
    brief.form = Signature::in_conflict;
    std::memcpy(message_at(own_, 0).iov_base, &brief, sizeof brief);
    std::memcpy(own_, &conflict, sizeof conflict);
}

void Agreement::throw_conflict() const
{
    const auto [signatures, ranks] = load<Conflict>(own_);
    throw Error(FI_EINVAL, "the members disagree: member ", ranks[0], " called ",
                signatures[0].text(), ", and member ", ranks[1], " called ", signatures[1].text());
}

void Agreement::add_awaited(std::vector<Peer*>& peers) const
{
    for (const Leg* leg : {&outgoing_, &incoming_}) {
        if (leg->peer)
            peers.push_back(leg->peer);
    }
}

} // namespace weft::coll
