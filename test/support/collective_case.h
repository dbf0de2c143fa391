// Random collectives, and what fi_collective(3) says that each member gets.
#pragma once

#include "payload.h"

#include <rdma/fi_domain.h>

#include <optional>
#include <vector>

namespace weft::test {

// Every one gives the same result in any order.
struct Elements {
    fi_datatype datatype; // FI_VOID for those that only an application's reducer takes
    fi_op op;
    std::size_t size;
    void (*reduce)(void* values, const void* operands, std::size_t count, void* unused);
};

struct CollectiveCase {
    // No member's buffer has much more than `most_bytes`.
    static CollectiveCase draw(Random& random, std::size_t members, std::size_t most_bytes,
                               std::optional<fi_collective_op> kind = {});
    // Sums of FI_UINT64, with even blocks and the root 0.
    static CollectiveCase plain(fi_collective_op kind, std::size_t members, std::size_t count);

    bool reduces() const
    {
        return kind == FI_ALLREDUCE || kind == FI_REDUCE || kind == FI_REDUCE_SCATTER;
    }
    bool has_blocks() const
    {
        return kind != FI_BARRIER && kind != FI_BROADCAST && kind != FI_ALLREDUCE &&
               kind != FI_REDUCE;
    }

    // For each member. Only an all-to-all's depend on whose they are.
    std::vector<std::size_t> counts(std::size_t member) const;
    std::vector<std::size_t> result_counts(std::size_t member) const;
    // In bytes, within the buffer that has a block for each member.
    std::size_t start_of_block(std::size_t member) const;

    // Empty where a member has no such buffer. The root of a broadcast has both.
    std::size_t source_size(std::size_t member) const;
    Bytes source(std::size_t member) const;
    std::vector<Bytes> results() const;

    fi_collective_op kind;
    std::size_t members;
    std::size_t root;
    Elements elements;
    std::size_t count;
    bool is_uneven;
    std::uint64_t seed;

private:
    std::size_t count_between(std::size_t from, std::size_t to) const;
};

} // namespace weft::test
