// The tags of the messages between the members of a group.
#pragma once

#include <cstdint>

namespace weft::coll {

// A member's place in its group.
using Rank = std::uint32_t;
inline constexpr Rank most_members = 1 << 22;
inline constexpr Rank no_rank = UINT32_MAX;

// Each member has a number of its own for the group, which it never uses again.
using GroupId = std::uint32_t;

// Counts a group's collectives from 0.
using Sequence = std::uint64_t;

// Scatters the bits of a value over those of a hash.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value)
{
    hash = (hash ^ value) * 0x9e37'79b9'7f4a'7c15 + 1;
    hash = (hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15;
    return hash ^ hash >> 29;
}

// Messages with one tag match in the order sent, so the rounds of a schedule need no numbers.
class Tag {
public:
    static constexpr unsigned channel_bits = 7;
    static constexpr unsigned sequence_bits = 24;
    static constexpr unsigned control_channel = (1 << channel_bits) - 1;

    explicit Tag(std::uint64_t bits) : bits_(bits) {}
    // `group` is the receiver's.
    Tag(GroupId group, Sequence sequence, unsigned channel)
        : bits_((std::uint64_t{group} << sequence_bits | (sequence & sequence_mask))
                    << channel_bits |
                channel)
    {}

    // Until they have joined, members know only what they have in common.
    static Tag of_join(std::uint64_t fingerprint) { return Tag{fingerprint | join_bit}; }

    bool operator==(const Tag&) const = default;
    std::uint64_t bits() const { return bits_; }
    bool is_of_join() const { return bits_ & join_bit; }
    GroupId group() const { return static_cast<GroupId>(bits_ >> (sequence_bits + channel_bits)); }
    bool is_control() const { return (bits_ & control_channel) == control_channel; }

    bool is_of_collective_in(GroupId id) const
    {
        return !is_of_join() && !is_control() && group() == id;
    }

    // How far its collective is ahead of `sequence`. No member gets far from any other.
    std::int64_t ahead_of(Sequence sequence) const
    {
        constexpr unsigned spare_bits = 64 - sequence_bits;
        return static_cast<std::int64_t>(((bits_ >> channel_bits) - sequence) << spare_bits) >>
               spare_bits;
    }

private:
    static constexpr std::uint64_t join_bit = 1ULL << 63;
    static constexpr Sequence sequence_mask = (1 << sequence_bits) - 1;

    std::uint64_t bits_;
};

} // namespace weft::coll
