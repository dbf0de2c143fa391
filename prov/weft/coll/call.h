// What an application asks of a group, once it has been checked.
#pragma once

#include "coll/operand.h"
#include "coll/tags.h"
#include "mem/reductions.h"

#include <memory>
#include <vector>

namespace weft::coll {

// In the order of enum fi_collective_op.
enum class Kind : std::uint8_t {
    barrier,
    broadcast,
    alltoall,
    allreduce,
    allgather,
    reduce_scatter,
    reduce,
    scatter,
    gather
};

constexpr bool reduces(Kind kind)
{
    return kind == Kind::allreduce || kind == Kind::reduce_scatter || kind == Kind::reduce;
}

constexpr bool has_root(Kind kind)
{
    return kind == Kind::broadcast || kind >= Kind::reduce;
}

// A kernel of weft's, or else a function of the application's.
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

    Kernel kernel = nullptr;
    void (*function)(void* values, const void* operands, std::size_t count,
                     void* argument) = nullptr;
    void* argument = nullptr;
    std::size_t element_size = 1;
};

// A buffer that is cut into one block for each member, with no gaps. Sizes are in bytes.
class Blocks {
public:
    Blocks() = default;
    explicit Blocks(std::size_t each) : each_(each) {}
    // With the end of the last.
    explicit Blocks(std::vector<std::size_t> starts) : starts_(std::move(starts)) {}

    bool is_even() const { return starts_.empty(); }
    // For the number of members, that is the size of the whole.
    std::size_t start(std::size_t rank) const { return is_even() ? rank * each_ : starts_[rank]; }
    std::size_t size(std::size_t rank) const { return start(rank + 1) - start(rank); }

private:
    std::size_t each_ = 0;
    std::vector<std::size_t> starts_;
};

struct Call {
    // As its `op`, and its `datatype`.
    static constexpr std::uint8_t own_reducer = 0xfe;
    static constexpr std::uint8_t none = 0xff;

    Kind kind = Kind::barrier;
    std::uint8_t datatype = none;
    std::uint8_t op = none;
    Rank root = 0;
    Reducer reducer{}; // Only its element size counts unless the kind reduces.

    // Either may be the other, or one of its blocks. A broadcast has its buffer in both.
    Operand source{};
    Operand result{};
    std::size_t size = 0; // of each, if neither has blocks
    Blocks blocks{};
    Blocks result_blocks{}; // of an all-to-all, whose `blocks` are its source's

    void* context = nullptr;
    std::uint64_t flags = 0; // FI_COMPLETION
    std::unique_ptr<GenericDatatype> source_generic{};
    std::unique_ptr<GenericDatatype> result_generic{};
};

} // namespace weft::coll
