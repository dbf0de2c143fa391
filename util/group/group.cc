// Group's entry points: they check the arguments, and hand the work to its member.
#include "bounds.h"
#include "collectives.h"
#include "datatypes.h"
#include "forming.h"
#include "layout.h"
#include "messages.h"
#include "notices.h"
#include "text.h"

namespace weft {
inline namespace v1 {

using detail::Buffer;
using detail::Request;
using detail::Target;
using runtime::concat;
using runtime::Member;

namespace {

runtime::Tag user_tag(int tag)
{
    if (tag < 0)
        throw Error(Cause::invalid, concat("the tag ", tag, " is negative"));
    return runtime::Tag::of(runtime::Channel::user, static_cast<std::uint32_t>(tag));
}

Member& checked_for_collective(Member& member, const Buffer& buffer, runtime::Root root)
{
    runtime::check_buffer(buffer);
    if (root)
        member.check_rank(*root, "root");
    return member;
}

} // namespace

Group Group::join(const GroupOptions& options)
{
    return Group{runtime::form_as_launched(options)};
}

Group Group::join(std::string_view tracker, int rank, int size, const GroupOptions& options)
{
    return Group{runtime::form_at_tracker(runtime::parse_tracker(tracker), rank, size, options)};
}

Group Group::join(int rank, int size, const Allgather& allgather, const GroupOptions& options)
{
    return Group{runtime::form_through(allgather, rank, size, options)};
}

Group Group::alone(const GroupOptions& options)
{
    return Group{runtime::form_alone(options)};
}

Group::Group(std::unique_ptr<Member> member) : member_{std::move(member)} {}

Group::Group(Group&&) noexcept = default;

Group& Group::operator=(Group&& other) noexcept
{
    const Group old{std::exchange(member_, std::move(other.member_))};
    return *this;
}

Group::~Group()
{
    if (member_ && member_->is_inherited())
        std::ignore = member_.release();
}

Member& Group::member() const
{
    if (!member_)
        throw Error(Cause::invalid, "the group has been moved from");
    return *member_;
}

int Group::rank() const
{
    return member().rank();
}

int Group::size() const
{
    return member().size();
}

Group Group::split(int colour, int key)
{
    return Group{runtime::form_part(member(), colour, key, member().options())};
}

Group Group::survivors()
{
    return Group{runtime::form_from_survivors(member())};
}

void Group::throw_if_failed() const
{
    const auto lock = member().reactor().lock();
    member_->throw_if_failed();
}

void Group::print(std::string_view text)
{
    if (text.size() > runtime::longest_print)
        throw Error(Cause::too_large, concat("a text to print has at most ", runtime::longest_print,
                                             " bytes, not ", text.size()));
    member().start([&] { return member_->notices().print(std::string{text}); }).finish();
}

Future<> Group::start_barrier()
{
    Member& self = member();
    return Future<>{self.start_in_turn(
        [&self] { return self.collective(runtime::call_on_bytes(FI_BARRIER, 0)); })};
}

Request Group::request_reduction(Buffer values, Op op, Root root)
{
    Member& self = checked_for_collective(member(), values, root);
    if (const auto objection = runtime::objection_to_reducing(values.type, op))
        throw Error(Cause::unsupported, *objection);
    return self.start_in_turn([&self, values = std::move(values), op, root] {
        return runtime::reduce(self, values, op, root);
    });
}

Request Group::request_reduction(Buffer values, std::shared_ptr<detail::Reducer> reducer, Root root)
{
    Member& self = checked_for_collective(member(), values, root);
    return self.start_in_turn([&self, values = std::move(values), reducer = std::move(reducer),
                               root] { return runtime::reduce(self, values, *reducer, root); });
}

Request Group::request_broadcast(Target value, int root)
{
    Member& self = checked_for_collective(member(), value.buffer, root);
    return self.start_in_turn([&self, value = std::move(value), root]() mutable {
        return runtime::broadcast(self, value, root);
    });
}

Request Group::request_gather(Buffer source, Target target, Root root)
{
    Member& self = checked_for_collective(member(), source, root);
    return self.start_in_turn(
        [&self, source = std::move(source), target = std::move(target), root]() mutable {
            return runtime::gather(self, source, target, root);
        });
}

Request Group::request_alltoall(Buffer source, std::vector<std::size_t> sizes, Target target)
{
    Member& self = member();
    if (std::ssize(sizes) != self.size())
        throw Error(Cause::invalid, concat("an all-to-all among ", self.size(),
                                           " ranks takes as many values, not ", sizes.size()));
    return self.start_in_turn([&self, source = std::move(source), sizes = std::move(sizes),
                               target = std::move(target)]() mutable {
        return runtime::alltoall(self, source, sizes, target);
    });
}

Request Group::request_send(Buffer source, int to, int tag)
{
    return runtime::start_send(member(), std::move(source), to, user_tag(tag));
}

Request Group::request_receive(Target target, int from, int tag)
{
    return runtime::start_receive(member(), std::move(target), from, user_tag(tag));
}

} // namespace v1
} // namespace weft
