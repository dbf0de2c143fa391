#include "messages.h"

#include "datatypes.h"
#include "forming.h"
#include "layout.h"
#include "text.h"

namespace weft::runtime {

namespace {

// A longer one is announced by an empty message, so that its receiver can make room.
constexpr std::size_t longest_unannounced = 64 * 1024;

Task send_message(Member& member, const detail::Buffer& source, int to, Tag tag)
{
    tag = tag.with(source.type);
    if (source.bytes() <= longest_unannounced) {
        co_await member.send(to, tag, source, source.bytes());
        co_return;
    }

    tag = tag.announcing(member.next_serial());
    const detail::Buffer nothing;
    if (member.reactor().is_closed())
        member.throw_if_failed();
    // Whatever is wrong with the source must show before the announcement leaves.
    layout_for(source, member.reactor().endpoint().weft());
    Task announcement = member.send(to, tag, nothing, source.bytes());
    std::exception_ptr error;
    try {
        co_await member.send(to, tag.of_payload(), source, 0);
    } catch (...) {
        error = std::current_exception();
    }
    co_await announcement;
    if (error)
        std::rethrow_exception(error);
}

std::optional<Error> objection_to_message(const Member& member, const detail::Target& target,
                                          int from, Tag tag, std::size_t bytes)
{
    const detail::Buffer& buffer = target.buffer;
    const auto object = [&](Cause cause, const auto&... rest) {
        return Error{cause,
                     concat("rank ", from, " has sent ", bytes, " bytes of ", tag.type(),
                            " with the tag ", tag.number(), ", and rank ", member.rank(), rest...),
                     {from}};
    };
    if (!are_compatible(tag.type(), buffer.type))
        return object(Cause::mismatch, " expects ", buffer.type);
    if (!target.resize && bytes != buffer.bytes())
        return object(Cause::mismatch, " expects ", buffer.bytes(), " bytes");
    if (bytes % buffer.element_size != 0)
        return object(Cause::mismatch, " expects elements of ", buffer.element_size, " bytes");
    const std::size_t limit =
        tag.channel() == Channel::user ? member.options().max_bytes : longest_reply(member.size());
    if (target.resize && bytes > limit)
        return object(Cause::too_large, " takes at most ", limit, " (max_bytes)");
    return std::nullopt;
}

void check_length(const Expectation& expectation, std::size_t promised)
{
    const std::size_t length = expectation.transfer.entry.len + expectation.transfer.overflow;
    if (length != promised)
        throw Error(Cause::bad_data,
                    concat("rank ", expectation.from, " has promised ", promised,
                           " bytes and sent ", length),
                    {expectation.from});
}

Task receive_message(Member& member, detail::Target& target, Expectation& first)
{
    std::unique_ptr<char[]> room;
    detail::Buffer landing = target.buffer;
    if (target.resize) {
        room = std::make_unique_for_overwrite<char[]>(longest_unannounced);
        landing = {room.get(), longest_unannounced};
    }
    co_await member.receive(first, landing);

    const Tag tag{first.transfer.entry.tag};
    const std::size_t bytes = first.transfer.entry.data;
    const std::optional<Error> objection =
        objection_to_message(member, target, first.from, tag, bytes);
    if (objection)
        target.buffer = {}; // The payload is still taken, so that its sender goes on.
    else
        make_room(target, bytes);

    Expectation payload{first.from, tag.of_payload()};
    if (tag.is_announcement())
        co_await member.receive(payload, target.buffer);
    if (objection)
        throw Error{*objection};
    check_length(tag.is_announcement() ? payload : first, bytes);
    if (room && !tag.is_announcement()) {
        check_length(first, first.transfer.entry.len);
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

detail::Request start_send(Member& member, detail::Buffer source, int to, Tag tag)
{
    member.check_rank(to, "receiver");
    check_buffer(source);
    return member.start([&member, source = std::move(source), to, tag] {
        return send_message(member, source, to, tag);
    });
}

detail::Request start_receive(Member& member, detail::Target target, int from, Tag tag)
{
    member.check_rank(from, "sender");
    check_buffer(target.buffer);
    const std::shared_ptr<Expectation> first{new Expectation{from, tag, Tag::details}};
    return member.start([&member, target = std::move(target),
                         first]() mutable { return receive_message(member, target, *first); },
                        first.get());
}

} // namespace weft::runtime
