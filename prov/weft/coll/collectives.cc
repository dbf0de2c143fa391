#include "coll/collectives.h"

#include <algorithm>

namespace weft::coll {

Collectives::Collectives(Engine& engine, Carrier& carrier, HostId host)
    : post_(engine, carrier), host_(host)
{
    engine.serve(this);
}

void Collectives::close()
{
    if (std::exchange(is_closed_, true))
        return;
    post_.engine().serve(nullptr);
    post_.engine().receiver().purge([](std::uint64_t) { return true; });
}

Group* Collectives::look_up(GroupId id) const
{
    const auto found = groups_.find(id);
    return last_found_ = found == groups_.end() ? nullptr : found->second.get();
}

Group& Collectives::join(Group::Plan plan)
{
    auto made = std::make_unique<Group>(post_, std::move(plan), host_,
                                        [this](Group& group) { on_rest(group); });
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
    const auto first = std::find_if(joining_.begin(), joining_.end(), [&](Group* group) {
        return group->join_tag().bits() == tag.bits();
    });
    if (first != joining_.end())
        (*first)->join()->start();
}

void Collectives::on_rest(Group& group)
{
    if (!group.join() && joining_.remove(&group) > 0)
        start_next_join(group.join_tag());
    if (group.is_over()) {
        // Their senders wait for them to be taken.
        post_.engine().receiver().purge(
            [&](std::uint64_t bits) { return Tag{bits}.is_of_operation_in(group.id()); });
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

    if (tag.is_notice() && envelope.size <= sizeof(Notice)) {
        Letter& letter = letters_.emplace_back(*this, envelope);
        const iovec piece{&letter.notice, sizeof letter.notice};
        return post_.receive(*envelope.source, tag, {{&piece, 1}, piece.iov_len}, &letter);
    }
    // Its sender cannot end its operation until it has been taken.
    if (const Group* group = find(tag.group()); !group || tag.is_notice() || group->is_void(tag))
        post_.receive(*envelope.source, tag, {}, nullptr);
}

void Collectives::on_lost(const Peer& peer) noexcept
{
    for (const auto& [id, group] : groups_)
        group->on_lost(peer);
}

bool Collectives::expects_input() const
{
    return std::any_of(groups_.begin(), groups_.end(),
                       [](const auto& entry) { return entry.second->expects_input(); });
}

Collectives::Letter::Letter(Collectives& owner, const Envelope& envelope)
    : owner_(owner), group_(Tag{envelope.tag}.group())
{
    source_.reset(envelope.source);
}

void Collectives::Letter::on_outcome(const fi_cq_tagged_entry&, const Failure* failure) noexcept
{
    is_whole_ = !failure;
    owner_.post_.schedule(*this);
}

void Collectives::Letter::run()
{
    Group* group = owner_.find(group_);
    if (is_whole_ && group) {
        group->on_notice(*source_.get(), notice);
    } else if (is_whole_ && notice.kind == Notice::Kind::hello &&
               owner_.post_.may_answer(*source_.get())) {
        send_notice(
            owner_.post_, *source_.get(), notice.senders_group,
            {.kind = Notice::Kind::unknown, .sender = notice.receiver, .receiver = notice.sender});
    }
    std::list<Letter>& letters = owner_.letters_;
    letters.erase(std::find_if(letters.begin(), letters.end(),
                               [this](const Letter& one) { return &one == this; }));
}

} // namespace weft::coll
