#include "coll/collectives.h"

namespace weft::coll {

[[gnu::noinline]] Group* Collectives::look_up(GroupId id) const
{
    const auto found = groups_.find(id);
    return last_found_ = found == groups_.end() ? nullptr : found->second.get();
}

Group& Collectives::join(Group::Config config)
{
    auto made = std::make_unique<Group>(messenger_, std::move(config), host_,
                                        [this](Group& group) { on_idle(group); });
    Group& group = *made;
    std::list<Group*> entry{&group};
    groups_.emplace(group.id(), std::move(made));
    joining_.splice(joining_.end(), entry);
    start_next_join(group.join_tag());
    return group;
}

// The messages of two joins with one tag could not be told apart, so these take turns.
void Collectives::start_next_join(Tag tag)
{
    const auto first = std::ranges::find(joining_, tag, &Group::join_tag);
    if (first != joining_.end())
        messenger_.defer(*(*first)->join());
}

void Collectives::on_idle(Group& group)
{
    if (!group.join() && joining_.remove(&group) > 0)
        start_next_join(group.join_tag());
    if (group.is_over()) {
        // Their senders wait for them to be taken.
        messenger_.engine().receiver().purge(
            [&](std::uint64_t bits) { return Tag{bits}.is_of_collective_in(group.id()); });
        last_found_ = nullptr;
        groups_.erase(group.id());
    }
}

void Collectives::on_unexpected(const Envelope& envelope)
{
    advance();
    const Tag tag{envelope.tag};
    if (tag.is_of_join())
        return;

    if (tag.is_control() && envelope.size <= sizeof(ControlMessage)) {
        ControlReceive& receive = control_receives_.emplace_back(*this);
        receive.source.reset(envelope.source);
        receive.group = tag.group();
        const iovec piece{&receive.message, sizeof receive.message};
        return messenger_.receive(*envelope.source, tag, view_of(piece), &receive);
    }
    // Its sender cannot end its collective until it has been taken.
    if (const Group* group = find(tag.group());
        !group || tag.is_control() || group->is_revoked(tag))
        messenger_.receive(*envelope.source, tag, {}, nullptr);
}

void Collectives::ControlReceive::on_outcome(const fi_cq_tagged_entry&,
                                             const Failure* failure) noexcept
{
    has_arrived = !failure;
    owner.messenger_.defer(*this);
}

void Collectives::ControlReceive::run()
{
    using Kind = ControlMessage::Kind;
    Peer& peer = *source.get();
    if (Group* found = owner.find(group); has_arrived && found) {
        found->on_control(peer, message);
    } else if (has_arrived && message.kind == Kind::hello && owner.messenger_.may_answer(peer)) {
        ControlMessage answer{
            .kind = Kind::unknown_group, .sender = message.receiver, .receiver = message.sender};
        answer.send(owner.messenger_, peer, message.senders_group);
    }
    auto& receives = owner.control_receives_;
    receives.erase(std::ranges::find_if(receives, [this](auto& one) { return &one == this; }));
}

} // namespace weft::coll
