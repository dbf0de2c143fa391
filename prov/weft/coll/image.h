// Small operations are all done as one allreduce, of an image of everybody's data. One that only
// moves data starts from zeros, puts its own part in place, and combines with a bitwise or.
#pragma once

#include "coll/call.h"
#include "coll/roster.h"

namespace weft::coll {

class Image {
public:
    void plan(const Call& call, const Roster& roster)
    {
        call_ = &call;
        roster_ = &roster;
        size_ = call.size;
        reducer_ = &call.reducer;
        holds_the_data_ = true;
        if (call.kind != Kind::allreduce || size_ > largest_within_host)
            plan_any();
    }

    // If not, it is empty or a checksum, and the data has yet to move.
    bool holds_the_data() const { return holds_the_data_; }
    std::size_t size() const { return size_; }
    const Reducer& reducer() const { return *reducer_; }

    void fill(std::byte* image) const
    {
        if (call_->kind == Kind::allreduce)
            call_->source.read({image, size_});
        else if (size_ > 0)
            fill_any(image);
    }
    // Throws if the checksum is wrong.
    void deliver(const std::byte* image) const
    {
        if (call_->kind == Kind::allreduce)
            call_->result.write({image, size_});
        else
            deliver_any(image);
    }

private:
    // Every round carries the whole image, where the other algorithms take three times the rounds.
    static constexpr std::size_t largest_within_host = 8_KiB;
    static constexpr std::size_t largest_between_hosts = 31_KiB;

    void plan_any();
    void fill_any(std::byte* image) const;
    void deliver_any(const std::byte* image) const;
    std::uint64_t checksum() const;

    const Call* call_ = nullptr;
    const Roster* roster_ = nullptr;
    bool holds_the_data_ = false;
    std::size_t size_ = 0;
    const Reducer* reducer_ = nullptr;
};

} // namespace weft::coll
