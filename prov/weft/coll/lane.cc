#include "coll/lane.h"

#include "coll/group.h"
#include "coll/operation.h"

namespace weft::coll {

namespace {

// Faulting fresh pages in costs more than most operations that need this much.
constexpr std::size_t most_scratch_kept = 16_MiB;

} // namespace

const Call& Lane::call() const
{
    return operation_.call();
}

const Roster& Lane::roster() const
{
    return operation_.group().roster();
}

Lane::Part& Lane::next_part()
{
    if (used_ == parts_.size())
        parts_.push_back(std::make_unique<Part>(*this));
    return *parts_[used_++];
}

BufferView Lane::Part::view_of(Operand place, std::size_t size)
{
    if (place.is_plain()) {
        piece = {place.data(), size};
        return {{&piece, 1}, size};
    }
    portion.aim_at(place);
    return BufferView::of(portion, size);
}

// The outcome may come before the call returns.
void Lane::hand_over(Part& part, Peer& peer, auto start)
{
    part.peer = &peer;
    ++pending_;
    try {
        start(operation_.group().post());
    } catch (...) {
        settle(part);
        throw;
    }
}

void Lane::send(Rank to, Operand from, std::size_t size)
{
    if (size == 0)
        return;
    const Group::Member& member = operation_.group().meet(to);
    Part& part = next_part();
    const BufferView view = part.view_of(from, size);
    part.expected = 0;
    hand_over(part, *member.peer.get(), [&](const Post& post) {
        post.send(*part.peer, {member.id, operation_.sequence(), number_}, view, 0, &part);
    });
}

void Lane::start_receive(Part& part, Rank from, BufferView view)
{
    Group& group = operation_.group();
    part.expected = view.size;
    hand_over(part, *group.meet(from).peer.get(), [&](const Post& post) {
        post.receive(*part.peer, {group.id(), operation_.sequence(), number_}, view, &part);
    });
}

void Lane::receive(Rank from, Operand into, std::size_t size)
{
    if (size == 0)
        return;
    Part& part = next_part();
    start_receive(part, from, part.view_of(into, size));
}

void Lane::receive_reducing(Rank from, Operand into, Operand own, std::size_t size)
{
    if (size == 0)
        return;
    Part& part = next_part();
    part.portion.aim_at(into, own, &call().reducer);
    start_receive(part, from, BufferView::of(part.portion, size));
}

void Lane::Part::on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept
{
    if (failure)
        lane.operation_.fail(failure->code, failure->text);
    else if (expected != 0 && entry.len != expected)
        lane.operation_.fail(FI_EINVAL, "a member has sent less than its share");
    lane.settle(*this);
}

void Lane::settle(Part& part) noexcept
{
    if (std::exchange(part.peer, nullptr) && --pending_ == 0 && is_awaiting_)
        operation_.group().post().schedule(*this);
}

void Lane::await_round()
{
    is_awaiting_ = true;
    if (pending_ == 0)
        operation_.group().post().schedule(*this);
}

void Lane::run()
{
    is_awaiting_ = false;
    used_ = 0;
    operation_.proceed(*this);
}

void Lane::start(Task task)
{
    task_ = std::move(task);
    waiting_ = task_.handle();
    is_running_ = true;
    await_round();
}

bool Lane::resume()
{
    waiting_.resume();
    if (!task_.handle().done())
        return false;
    task_.await_resume();
    return true;
}

void Lane::stop() noexcept
{
    is_running_ = false;
    used_ = 0;
    task_ = {};
    lineup_.reset();
    scratch_.release_if_above(most_scratch_kept);
}

void Lane::add_awaited(std::vector<Peer*>& peers) const
{
    for (const std::unique_ptr<Part>& part : parts_) {
        if (part->peer)
            peers.push_back(part->peer);
    }
}

} // namespace weft::coll
