#include "blocks.h"

#include "collectives.h"
#include "datatypes.h"
#include "layout.h"
#include "text.h"

namespace weft::runtime {

namespace {

using Kind = detail::Blocks::Kind;

// In the order of Kind.
constexpr std::array fabric_kinds{FI_ALLGATHER, FI_GATHER, FI_SCATTER, FI_REDUCE_SCATTER,
                                  FI_ALLTOALL};

// The buffer that is one block, unless it is an all-to-all.
const detail::Buffer& own_block_of(const detail::Blocks& blocks)
{
    return blocks.kind <= Kind::gather ? blocks.source : blocks.result;
}

// Without counts, every block has `each` elements.
void check_whole(const Communicator& comm, const detail::Buffer& whole, const Counts& counts,
                 std::size_t each)
{
    const auto ranks = static_cast<std::size_t>(comm.size());
    if (counts.empty()) {
        if (whole.count % ranks != 0 || whole.count / ranks != each)
            throw Error(Cause::invalid, concat("an array of ", whole.count, " elements is not ",
                                               ranks, " blocks of ", each));
        return;
    }
    if (counts.size() != ranks)
        throw Error(Cause::invalid,
                    concat("a group of ", ranks, " takes as many counts, not ", counts.size()));
    std::size_t sum = 0;
    bool overflows = false;
    for (const std::size_t count : counts)
        overflows |= __builtin_add_overflow(sum, count, &sum);
    if (overflows || sum != whole.count)
        throw Error(Cause::invalid,
                    concat("the counts do not add up to the array's ", whole.count, " elements"));
}

// The provider only tells that some two ranks of an all-to-all disagree. All ranks find the first.
Task blame_counts(Communicator& comm, const detail::Blocks& blocks)
{
    Counts sent(blocks.counts.size());
    fi_weft_collective call = call_on_bytes(FI_ALLTOALL, sizeof(std::size_t));
    call.buf = blocks.counts.data();
    call.result = sent.data();
    co_await comm.collective(call);

    const auto [given, expected] = std::ranges::mismatch(sent, blocks.result_counts);
    const bool differs = given != sent.end();
    std::int32_t receiver = differs ? comm.rank() : comm.size();
    const detail::Buffer lowest = detail::buffer_of(receiver);
    co_await reduce(comm, lowest, Op::min);
    if (receiver < 0 || receiver >= comm.size())
        co_return;

    std::array<std::size_t, 3> finding{};
    if (differs)
        finding = {static_cast<std::size_t>(given - sent.begin()), *given, *expected};
    call = call_on_bytes(FI_BROADCAST, sizeof finding, receiver);
    call.result = finding.data();
    co_await comm.collective(call);
    const auto sender = static_cast<int>(finding[0] % sent.size());
    throw Error(Cause::mismatch,
                concat("the ranks disagree: in an all-to-all, rank ", sender, " has ", finding[1],
                       " elements for rank ", receiver, ", which expects ", finding[2]),
                {sender, receiver});
}

} // namespace

void check_blocks(const Communicator& comm, const detail::Blocks& blocks)
{
    check_buffer(blocks.source);
    check_buffer(blocks.result);
    if (blocks.root)
        comm.check_rank(*blocks.root, "root");
    if (blocks.kind == Kind::reduce_scatter) {
        if (const auto error = why_not_reducible(blocks.source.type, blocks.op))
            throw Error(Cause::unsupported, *error);
    }

    const std::size_t own = own_block_of(blocks).count;
    if (blocks.kind == Kind::alltoall) {
        if (blocks.counts.empty() != blocks.result_counts.empty())
            throw Error(Cause::invalid, "an all-to-all needs both lists of counts, or neither");
        const std::size_t each = blocks.source.count / static_cast<std::size_t>(comm.size());
        check_whole(comm, blocks.source, blocks.counts, each);
        check_whole(comm, blocks.result, blocks.result_counts, each);
    } else if (blocks.root.value_or(comm.rank()) == comm.rank()) {
        check_whole(comm, blocks.kind <= Kind::gather ? blocks.result : blocks.source,
                    blocks.counts, own);
        if (!blocks.counts.empty() && blocks.counts[comm.rank()] != own)
            throw Error(Cause::invalid, concat("this rank's count is ", blocks.counts[comm.rank()],
                                               ", and its block has ", own, " elements"));
    }
}

Task exchange_blocks(Communicator& comm, const detail::Blocks& blocks)
{
    const detail::Buffer& own = own_block_of(blocks);
    const std::size_t shares = blocks.kind == Kind::alltoall ? comm.size() : 1;
    fi_weft_collective call =
        call_on_bytes(fabric_kinds[static_cast<std::size_t>(blocks.kind)], 0, blocks.root);
    choose_elements(call, own.type, own.bytes() / shares);
    if (blocks.kind == Kind::reduce_scatter)
        choose_reduction(call, own.type, blocks.op);

    const auto for_fabric = [&](Counts counts) {
        for (std::size_t& count : counts)
            count *= size_of(own.type) > 0 ? 1 : own.element_size;
        return counts;
    };
    const Counts counts = for_fabric(blocks.counts);
    const Counts result_counts = for_fabric(blocks.result_counts);
    call.counts = counts.empty() ? nullptr : counts.data();
    call.result_counts = result_counts.empty() ? nullptr : result_counts.data();

    std::exception_ptr error;
    try {
        co_await comm.collective(call, &blocks.source, &blocks.result);
        co_return;
    } catch (const Error& failure) {
        if (failure.cause() != Cause::mismatch || !failure.ranks().empty() || result_counts.empty())
            throw;
        error = std::current_exception();
    }
    co_await blame_counts(comm, blocks);
    std::rethrow_exception(error);
}

} // namespace weft::runtime
