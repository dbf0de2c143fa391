// A hash index over numbered items that are kept elsewhere, at under six bytes each. It stores no
// keys, so its user has to tell what it finds from the items that merely share a chain.
#pragma once

#include <bit>

#include "base/sparse_array.h"

namespace weft {

class ChainIndex {
public:
    explicit ChainIndex(std::size_t items = 0)
    {
        heads_.grow_to(std::bit_ceil(items / longest_mean_chain + 1));
    }

    bool is_too_small_for(std::size_t items) const
    {
        return items > longest_mean_chain * heads_.size();
    }

    void add(std::uint64_t hash, std::uint32_t item)
    {
        next_.grow_to(std::size_t{item} + 1);
        next_[item] = std::exchange(head(hash), item + 1);
    }

    void remove(std::uint64_t hash, std::uint32_t item)
    {
        Link* link = &head(hash);
        while (*link != 0 && *link != item + 1)
            link = &next_[*link - 1];
        if (*link != 0)
            *link = next_[item];
    }

    void for_each_candidate(std::uint64_t hash, auto visit)
    {
        for (Link link = head(hash); link != 0; link = next_[link - 1])
            visit(link - 1);
    }

private:
    using Link = std::uint32_t; // an item's number plus one, or 0

    static constexpr std::size_t longest_mean_chain = 8;

    Link& head(std::uint64_t hash) { return heads_[hash & (heads_.size() - 1)]; }

    SparseArray<Link> heads_;
    SparseArray<Link> next_;
};

} // namespace weft
