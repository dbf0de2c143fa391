// What members tell each other apart from operations.
//
// Before a member first sends to another or waits for it, it says hello. A member that cannot go on
// tells all whom it has met, who tell theirs. So the news follows every chain of waiting.
//
// A hello carries a digest of the join's result, so joins that were mixed up give no results.
#pragma once

#include "coll/post.h"

#include <algorithm>
#include <string_view>

namespace weft::coll {

struct Notice {
    enum class Kind : std::uint32_t {
        hello,
        doom,    // the operations from `from` on fail
        unknown, // answers a hello to a group that has been closed
    };

    std::string_view cause() const
    {
        return {text.data(), std::min<std::size_t>(text_size, text.size())};
    }
    void set_cause(std::string_view cause)
    {
        text_size = static_cast<std::uint32_t>(cause.copy(text.data(), text.size()));
    }
    Bytes bytes() const { return bytes_of(*this).first(offsetof(Notice, text) + cause().size()); }

    Kind kind{};
    GroupId senders_group = 0;
    Rank sender = 0;
    Rank receiver = 0;
    std::uint64_t digest = 0; // of a hello: that of its sender's join
    Sequence from = 0;
    std::int32_t error = 0;
    std::uint32_t text_size = 0;
    std::array<char, inject_size - 40> text{};
};

static_assert(sizeof(Notice) == inject_size);

// `group` is the receiver's.
inline void send_notice(const Post& post, Peer& peer, GroupId group, const Notice& notice)
{
    const iovec piece{const_cast<Notice*>(&notice), notice.bytes().size()};
    if (!peer.has_ended())
        post.inject(peer, {group, 0, Tag::notice_lane}, piece, 0);
}

} // namespace weft::coll
