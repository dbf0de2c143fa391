#include "coll/image.h"

#include "base/error.h"
#include "coll/signature.h"

#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>

namespace weft::coll {

namespace {

bool is_uneven_all_to_all(const Call& call)
{
    return call.kind == Kind::alltoall && !call.blocks.is_even();
}

} // namespace

void Image::plan_any()
{
    static const Reducer exclusive_or{find_kernel(FI_UINT64, FI_BXOR)};
    static const Reducer inclusive_or{find_kernel(FI_UINT8, FI_BOR)};

    const Call& call = *call_;
    const std::size_t largest =
        roster_->is_on_one_host() ? largest_within_host : largest_between_hosts;
    size_ = call.size + call.blocks.start(roster_->size());
    if (call.kind == Kind::alltoall && size_ <= largest)
        size_ *= roster_->size();
    holds_the_data_ = size_ <= largest && !is_uneven_all_to_all(call);

    if (is_uneven_all_to_all(call)) {
        size_ = sizeof(std::uint64_t);
        reducer_ = &exclusive_or;
    } else if (!holds_the_data_) {
        size_ = 0;
    } else if (!reduces(call.kind)) {
        reducer_ = &inclusive_or;
    }
}

// Each size goes in twice, from its sender and from its receiver, and so cancels out.
std::uint64_t Image::checksum() const
{
    std::uint64_t sum = 0;
    for (Rank other = 0; other < roster_->size(); ++other) {
        sum ^= mix(mix(mix(0, roster_->self()), other), call_->blocks.size(other));
        sum ^= mix(mix(mix(0, other), roster_->self()), call_->result_blocks.size(other));
    }
    return sum;
}

void Image::fill_any(std::byte* image) const
{
    const Call& call = *call_;

    if (reduces(call.kind))
        return call.source.read({image, size_});
    if (!holds_the_data_) {
        const std::uint64_t sum = checksum();
        std::memcpy(image, &sum, sizeof sum);
        return;
    }

    std::memset(image, 0, size_);
    if (call.kind == Kind::alltoall) {
        const std::size_t row = call.blocks.start(roster_->size());
        call.source.read({image + roster_->self() * row, row});
    } else if (call.kind == Kind::allgather || call.kind == Kind::gather) {
        call.source.read(
            {image + call.blocks.start(roster_->self()), call.blocks.size(roster_->self())});
    } else if (roster_->self() == call.root) {
        call.source.read({image, size_});
    }
}

void Image::deliver_any(const std::byte* image) const
{
    const Call& call = *call_;
    if (!holds_the_data_) {
        if (size_ > 0 && load<std::uint64_t>(image) != 0)
            throw Error(
                FI_EINVAL,
                "the members disagree: one sends another count to a member than that expects");
        return;
    }

    switch (call.kind) {
    case Kind::alltoall:
        for (Rank from = 0; from < roster_->size(); ++from) {
            (call.result + call.blocks.start(from))
                .write({image + from * call.blocks.start(roster_->size()) +
                            call.blocks.start(roster_->self()),
                        call.blocks.size(roster_->self())});
        }
        return;
    case Kind::reduce_scatter:
    case Kind::scatter:
        // In place, the root's block is where it belongs, and may be read-only.
        if (call.kind == Kind::reduce_scatter || roster_->self() != call.root ||
            call.result != call.source + call.blocks.start(roster_->self()))
            call.result.write(
                {image + call.blocks.start(roster_->self()), call.blocks.size(roster_->self())});
        return;
    default:
        if (!has_root(call.kind) ||
            (roster_->self() == call.root) != (call.kind == Kind::broadcast))
            call.result.write({image, size_});
    }
}

} // namespace weft::coll
