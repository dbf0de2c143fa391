// The tags of messages between ranks.
#pragma once

#include <weft/group/element.h>

namespace weft::runtime {

// In the top two bits.
enum class Channel : std::uint64_t {
    user,    // the first or only message of a send
    payload, // what such a message has announced
    shrink,  // as `user`, among the survivors of a failure
    control,
};

// From the top: the channel, 21 bits of a serial number, whether a payload follows, 8 bits of the
// element type, and 32 of the caller's tag. The CQ data of a send is its size.
struct Tag {
    static constexpr std::uint64_t all_but_channel = ~std::uint64_t{0} >> 2;
    static constexpr std::uint64_t details = all_but_channel >> 32 << 32;
    static constexpr std::uint64_t announces = std::uint64_t{1} << 40;
    static constexpr std::uint64_t serials = details >> 41 << 41;

    static constexpr std::uint64_t never_sent = std::uint64_t{2} << 62 | 2;

    static Tag of(Channel channel, std::uint32_t number = 0)
    {
        return {static_cast<std::uint64_t>(channel) << 62 | number};
    }

    Tag with(DataType type) const { return {bits | static_cast<std::uint64_t>(type) << 32}; }
    Tag announcing(std::uint64_t serial) const
    {
        return {bits | announces | (serial << 41 & serials)};
    }

    Channel channel() const { return static_cast<Channel>(bits >> 62); }
    std::uint32_t number() const { return static_cast<std::uint32_t>(bits); }
    DataType type() const { return static_cast<DataType>(bits >> 32); }
    bool is_announcement() const { return (bits & announces) != 0; }
    // Those of survivors stay on their channel, where nothing discards them.
    Tag of_payload() const
    {
        return {
            (bits & serials) |
            (channel() == Channel::user ? of(Channel::payload) : of(channel(), UINT32_MAX)).bits};
    }

    std::uint64_t bits;
};

} // namespace weft::runtime
