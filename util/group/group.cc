// Group's entry points: they check the arguments, and hand the work to its communicator.
#include "blocks.h"
#include "collectives.h"
#include "constants.h"
#include "control_channel.h"
#include "datatypes.h"
#include "joining/bootstrap.h"
#include "joining/store_exchange.h"
#include "layout.h"
#include "messages.h"
#include "text.h"

namespace weft {
inline namespace v1 {

using detail::Buffer;
using detail::Request;
using detail::Target;
using runtime::Communicator;
using runtime::concat;

namespace {

runtime::Tag user_tag(int tag)
{
    if (tag < 0)
        throw Error(Cause::invalid, concat("the tag ", tag, " is negative"));
    return runtime::Tag::of(runtime::Channel::user, static_cast<std::uint32_t>(tag));
}

Communicator& checked_for_collective(Communicator& comm, const Buffer& buffer, runtime::Root root)
{
    runtime::check_buffer(buffer);
    if (root)
        comm.check_rank(*root, "root");
    return comm;
}

} // namespace

Group Group::join(const GroupOptions& options)
{
    return Group{runtime::bootstrap_from_environment(options)};
}

Group Group::join(std::string_view tracker, int rank, int size, const GroupOptions& options)
{
    return Group{
        runtime::bootstrap_through_tracker(runtime::parse_tracker(tracker), rank, size, options)};
}

Group Group::join(int rank, int size, const Allgather& allgather, const GroupOptions& options)
{
    return Group{runtime::bootstrap_through(allgather, rank, size, options)};
}

Group Group::join(int rank, int size, Store& store, const GroupOptions& options)
{
    const auto allgather = [&](std::span<const std::byte> own, std::span<std::byte> all) {
        runtime::allgather_through(store, rank, own, all, options.timeout);
    };
    return join(rank, size, allgather, options);
}

Group Group::alone(const GroupOptions& options)
{
    return Group{runtime::bootstrap_alone(options)};
}

Group::Group(std::unique_ptr<Communicator> comm) : comm_{std::move(comm)} {}

Group::Group(Group&&) noexcept = default;

Group& Group::operator=(Group&& other) noexcept
{
    const Group old{std::exchange(comm_, std::move(other.comm_))};
    return *this;
}

Group::~Group()
{
    if (comm_ && comm_->is_inherited())
        std::ignore = comm_.release();
}

Communicator& Group::comm() const
{
    if (!comm_)
        throw Error(Cause::invalid, "the group has been moved from");
    return *comm_;
}

int Group::rank() const
{
    return comm().rank();
}

int Group::size() const
{
    return comm().size();
}

bool Group::has_device_memory() const
{
    return comm().has_device_memory();
}

Group Group::split(int colour, int key)
{
    return Group{runtime::bootstrap_split(comm(), colour, key, comm().options())};
}

Group Group::survivors()
{
    return Group{runtime::shrink(comm())};
}

void Group::close()
{
    comm().close();
}

void Group::throw_if_failed() const
{
    const auto lock = comm().progress().lock();
    comm_->throw_if_failed();
}

void Group::print(std::string_view text)
{
    if (text.size() > runtime::longest_print)
        throw Error(Cause::too_large, concat("a text to print has at most ", runtime::longest_print,
                                             " bytes, not ", text.size()));
    comm().start([&] { return comm_->control().print(std::string{text}); }, {}).finish();
}

Future<> Group::start_barrier()
{
    Communicator& self = comm();
    return Future<>{self.start_ordered(
        [&self] { return self.collective(runtime::call_on_bytes(FI_BARRIER, 0)); })};
}

Request Group::request_reduction(Buffer values, Op op, Root root)
{
    Communicator& self = checked_for_collective(comm(), values, root);
    if (const auto error = runtime::why_not_reducible(values.type, op))
        throw Error(Cause::unsupported, *error);
    return self.start_ordered([&self, values = std::move(values), op, root] {
        return runtime::reduce(self, values, op, root);
    });
}

Request Group::request_reduction(Buffer values, std::shared_ptr<detail::Reducer> reducer, Root root)
{
    Communicator& self = checked_for_collective(comm(), values, root);
    return self.start_ordered([&self, values = std::move(values), reducer = std::move(reducer),
                               root] { return runtime::reduce(self, values, *reducer, root); });
}

Request Group::request_broadcast(Target value, int root)
{
    Communicator& self = checked_for_collective(comm(), value.buffer, root);
    return self.start_ordered([&self, value = std::move(value), root]() mutable {
        return runtime::broadcast(self, value, root);
    });
}

Request Group::request_gather(Buffer source, Target target, Root root)
{
    Communicator& self = checked_for_collective(comm(), source, root);
    return self.start_ordered(
        [&self, source = std::move(source), target = std::move(target), root]() mutable {
            return runtime::gather(self, source, target, root);
        });
}

Request Group::request_alltoall(Buffer source, std::vector<std::size_t> sizes, Target target)
{
    Communicator& self = comm();
    if (std::ssize(sizes) != self.size())
        throw Error(Cause::invalid, concat("an all-to-all among ", self.size(),
                                           " ranks takes as many values, not ", sizes.size()));
    return self.start_ordered([&self, source = std::move(source), sizes = std::move(sizes),
                               target = std::move(target)]() mutable {
        return runtime::alltoall(self, source, sizes, target);
    });
}

Future<> Group::start_blocks(detail::Blocks blocks)
{
    Communicator& self = comm();
    runtime::check_blocks(self, blocks);
    return Future<>{self.start_ordered(
        [&self, blocks = std::move(blocks)] { return runtime::exchange_blocks(self, blocks); })};
}

Request Group::request_send(Buffer source, int to, int tag)
{
    return runtime::start_send(comm(), std::move(source), to, user_tag(tag));
}

Request Group::request_receive(Target target, int from, int tag)
{
    return runtime::start_receive(comm(), std::move(target), from, user_tag(tag));
}

Request Group::request_receive_any(Target target, std::shared_ptr<int> sender, int tag)
{
    return runtime::start_receive_any(comm(), std::move(target), std::move(sender), user_tag(tag));
}

} // namespace v1
} // namespace weft
