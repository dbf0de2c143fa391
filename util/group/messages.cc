#include "messages.h"

#include "datatypes.h"
#include "joining/bootstrap.h"
#include "layout.h"
#include "text.h"

namespace weft::runtime {

namespace {

// A longer one is announced by an empty message, so that its receiver can make room.
constexpr std::size_t longest_unannounced = 64 * 1024;

Task send_message(Communicator& comm, const detail::Buffer& source, int to, Tag tag)
{
    tag = tag.with(source.type);
    if (source.bytes() <= longest_unannounced) {
        co_await comm.send(to, tag, source, source.bytes());
        co_return;
    }

    tag = tag.announcing(comm.next_serial());
    const detail::Buffer nothing;
    if (comm.progress().is_closed())
        comm.throw_if_failed();
    // Whatever is wrong with the source must show before the announcement leaves.
    layout_for(source, comm.progress().endpoint().weft());
    Task announcement = comm.send(to, tag, nothing, source.bytes());
    std::exception_ptr error;
    try {
        co_await comm.send(to, tag.of_payload(), source, 0);
    } catch (...) {
        error = std::current_exception();
    }
    co_await announcement;
    if (error)
        std::rethrow_exception(error);
}

std::optional<Error> check_message(const Communicator& comm, const detail::Target& target, int from,
                                   Tag tag, std::size_t bytes)
{
    const detail::Buffer& buffer = target.buffer;
    const auto object = [&](Cause cause, const auto&... rest) {
        return Error{cause,
                     concat("rank ", from, " has sent ", bytes, " bytes of ", tag.type(),
                            " with the tag ", tag.number(), ", and rank ", comm.rank(), rest...),
                     {from}};
    };
    if (!are_compatible(tag.type(), buffer.type))
        return object(Cause::mismatch, " expects ", buffer.type);
    if (!target.resize && bytes != buffer.bytes())
        return object(Cause::mismatch, " expects ", buffer.bytes(), " bytes");
    if (bytes % buffer.element_size != 0)
        return object(Cause::mismatch, " expects elements of ", buffer.element_size, " bytes");
    const std::size_t limit =
        tag.channel() == Channel::user ? comm.options().max_bytes : longest_reply(comm.size());
    if (target.resize && bytes > limit)
        return object(Cause::too_large, " takes at most ", limit, " (max_bytes)");
    return std::nullopt;
}

void check_length(const PostedReceive& posted, std::size_t promised)
{
    const std::size_t length = posted.op.entry.len + posted.op.overflow;
    if (length != promised)
        throw Error(
            Cause::bad_data,
            concat("rank ", posted.from, " has promised ", promised, " bytes and sent ", length),
            {posted.from});
}

Task receive_message(Communicator& comm, detail::Target& target, PostedReceive& first)
{
    std::unique_ptr<char[]> room;
    detail::Buffer first_buffer = target.buffer;
    if (target.resize) {
        room = std::make_unique_for_overwrite<char[]>(longest_unannounced);
        first_buffer = {room.get(), longest_unannounced};
    }
    co_await comm.receive(first, first_buffer);

    const Tag tag{first.op.entry.tag};
    const std::size_t bytes = first.op.entry.data;
    const std::optional<Error> refusal = check_message(comm, target, first.from, tag, bytes);
    if (refusal)
        target.buffer = {}; // The payload is still taken, so that its sender goes on.
    else
        make_room(target, bytes);

    PostedReceive payload{first.from, tag.of_payload()};
    if (tag.is_announcement())
        co_await comm.receive(payload, target.buffer);
    if (refusal)
        throw Error{*refusal};
    check_length(tag.is_announcement() ? payload : first, bytes);
    if (room && !tag.is_announcement()) {
        check_length(first, first.op.entry.len);
        std::copy_n(room.get(), bytes, static_cast<char*>(target.buffer.data));
    }
}

} // namespace

void make_room(detail::Target& target, std::size_t bytes)
{
    if (target.resize) {
        target.buffer.count = bytes / target.buffer.element_size;
        target.buffer.data = target.resize(target.buffer.count);
    }
}

detail::Request start_send(Communicator& comm, detail::Buffer source, int to, Tag tag)
{
    comm.check_rank(to, "receiver");
    check_buffer(source);
    return comm.start([&comm, source = std::move(source), to,
                       tag] { return send_message(comm, source, to, tag); },
                      {to, tag});
}

detail::Request start_receive(Communicator& comm, detail::Target target, int from, Tag tag)
{
    comm.check_rank(from, "sender");
    check_buffer(target.buffer);
    const std::shared_ptr<PostedReceive> first{new PostedReceive{from, tag, Tag::details}};
    return comm.start([&comm, target = std::move(target),
                       first]() mutable { return receive_message(comm, target, *first); },
                      {from, tag, first.get()});
}

detail::Request start_receive_any(Communicator& comm, detail::Target target,
                                  std::shared_ptr<int> sender, Tag tag)
{
    check_buffer(target.buffer);
    const std::shared_ptr<PostedReceive> first{new PostedReceive{any_rank, tag, Tag::details}};
    return comm.start(
        [&comm, target = std::move(target), first, sender = std::move(sender)]() mutable -> Task {
            co_await receive_message(comm, target, *first);
            *sender = first->from;
        },
        {any_rank, tag, first.get()});
}

} // namespace weft::runtime
