// The arguments that all members must pass alike to a collective.
#pragma once

#include "coll/args.h"

#include <rdma/fi_ext_weft.h>

#include <string>

namespace weft::coll {

struct Signature {
    enum class Form : std::uint8_t { even_blocks, uneven_blocks, mismatch };

    // All but the size, which travels as a message's CQ data.
    struct Header {
        bool operator==(const Header&) const = default;

        std::uint8_t coll;
        std::uint8_t datatype;
        std::uint8_t op;
        Form form;
        // With uneven blocks or a user's reducer, a hash of their sizes is mixed into it.
        std::uint32_t root;
    };

    static Signature of(const Args& args, Rank members)
    {
        if ((args.size == 0 && args.coll != FI_BARRIER) || args.datatype == Args::user_defined)
            return of_any(args, members);
        return {args.size, {args.coll, args.datatype, args.op, Form::even_blocks, args.root}};
    }
    static Signature of_any(const Args& args, Rank members);

    // The collective counts most, and then the root.
    auto order() const
    {
        return std::tuple{header.coll, header.root, header.datatype, header.op, header.form, size};
    }

    // Both take a peer's signature too. The text is like "allreduce of 4 FI_FLOAT with FI_SUM".
    std::string text() const;
    fi_weft_call as_call_of(Rank rank, Rank members) const;

    std::uint64_t size; // in bytes: of one block, or of all if they are uneven
    Header header;
};

} // namespace weft::coll
