// What all members must say alike when they call an operation.
#pragma once

#include "coll/call.h"

#include <string>

namespace weft::coll {

struct Signature {
    // All but the size, which travels as a message's data.
    struct Brief {
        bool operator==(const Brief&) const = default;

        Kind kind;
        std::uint8_t datatype;
        std::uint8_t op;
        std::uint8_t form; // `even` or `uneven` blocks
        std::uint32_t
            detail; // the root, mixed with any counts and the size of an element of no datatype
    };
    static constexpr std::uint8_t even = 0;
    static constexpr std::uint8_t uneven = 1;
    static constexpr std::uint8_t in_conflict = 2; // as a message's form

    static Signature of(const Call& call, Rank members)
    {
        if (call.size == 0 || call.datatype == Call::own_reducer)
            return of_any(call, members);
        return {call.size, {call.kind, call.datatype, call.op, even, call.root}};
    }
    static Signature of_any(const Call& call, Rank members);

    // As in "allreduce of 4 FI_FLOAT with FI_SUM". It may be a peer's.
    std::string text() const;

    std::uint64_t size; // in bytes: of one block, or of all if they are uneven
    Brief brief;
};

// Scatters the bits of a value over those of a hash.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value)
{
    hash = (hash ^ value) * 0x9e37'79b9'7f4a'7c15 + 1;
    hash = (hash ^ hash >> 32) * 0x9e37'79b9'7f4a'7c15;
    return hash ^ hash >> 29;
}

} // namespace weft::coll
