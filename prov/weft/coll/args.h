// The arguments of one collective, once the API has checked them.
#pragma once

#include "coll/buffer.h"
#include "coll/tags.h"
#include "mem/reductions.h"

#include <rdma/fi_domain.h>

namespace weft::coll {

// These two take any number as a fi_collective_op.
constexpr bool reduces(unsigned coll)
{
    return coll == FI_ALLREDUCE || coll == FI_REDUCE_SCATTER || coll == FI_REDUCE;
}

constexpr bool has_root(unsigned coll)
{
    return coll == FI_BROADCAST || coll == FI_REDUCE || coll == FI_SCATTER || coll == FI_GATHER;
}

// One of weft's kernels, or else a function of the application's.
struct Reducer {
    // `out` is `left`, or else overlaps neither.
    void apply(std::byte* out, const std::byte* left, const std::byte* right,
               std::size_t size) const
    {
        if (kernel)
            return run_kernel(kernel, out, left, right, size);
        if (out != left)
            copy_bytes(out, left, size);
        function(out, right, size / element_size, argument);
    }

    // An application's function gets the alignment that a type of that size could need, up to
    // malloc's.
    bool accepts_operands_at(const std::byte* operands) const
    {
        const auto alignment = std::min(element_size & -element_size, alignof(std::max_align_t));
        return kernel || reinterpret_cast<std::uintptr_t>(operands) % alignment == 0;
    }

    Kernel kernel = nullptr;
    void (*function)(void* values, const void* operands, std::size_t count,
                     void* argument) = nullptr;
    void* argument = nullptr;
    std::size_t element_size = 1;
};

struct Args {
    // Values of `op` and `datatype` besides libfabric's.
    static constexpr std::uint8_t user_defined = 0xfe;
    static constexpr std::uint8_t none = 0xff;

    std::uint8_t coll = FI_BARRIER;
    std::uint8_t datatype = none;
    std::uint8_t op = none;
    Rank root = 0;
    Reducer reducer{}; // A collective that does not reduce uses only its element size.

    // Either may be the other, or one of its blocks. A broadcast has its buffer in both.
    BufferRef source{};
    BufferRef result{};
    std::size_t size = 0; // of each, if neither has blocks
    Blocks blocks{};
    Blocks result_blocks{}; // of an all-to-all, whose `blocks` are its source's

    void* context = nullptr;
    std::uint64_t flags = 0; // FI_COMPLETION
    std::unique_ptr<GenericDatatype> source_generic{};
    std::unique_ptr<GenericDatatype> result_generic{};
};

} // namespace weft::coll
