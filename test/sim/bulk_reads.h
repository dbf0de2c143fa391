// A simulated bulk path. Its reads land a little at a time and in any order, and some fail.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "sim/random.h"
#include "wire/bulk_path.h"

namespace weft::sim {

class BulkReads final : public BulkPath {
public:
    struct Outcome {
        RangeRead& read;
        bool has_succeeded;
    };

    // For a new connection.
    void open(const BulkReads& far, Random& random, std::size_t largest_payload)
    {
        far_ = &far;
        random_ = &random;
        window_ = random.pick<std::size_t>({1, 4, 100});
        largest_read_ = 1 + largest_payload / 128 + random.up_to(largest_payload);
        failure_odds_ = random.pick<std::uint64_t>({4, 100, 100'000});
        ends_late_ = random.one_in(2);
        withdraw();
    }

    std::size_t under_way() const { return reads_.size() + ending_.size(); }

    // Now and then, a loan that could not end at once.
    std::optional<LoanId> take_released()
    {
        if (ending_.empty() || (!reads_.empty() && random_->one_in(2)))
            return std::nullopt;
        std::swap(ending_.back(), ending_[random_->below(ending_.size())]);
        const LoanId loan = ending_.back();
        ending_.pop_back();
        return loan;
    }

    // Lands some of one read, or ends it.
    std::optional<Outcome> step()
    {
        const auto chosen = reads_.begin() + static_cast<long>(random_->below(reads_.size()));
        Cursor& rest = chosen->rest;
        const bool fails = chosen->read->from.key != far_->key_ || random_->one_in(failure_odds_);
        if (fails || rest.remaining() == 0) {
            const Outcome outcome{*chosen->read, !fails};
            reads_.erase(chosen);
            return outcome;
        }
        const auto* source = std::bit_cast<const std::byte*>(chosen->read->from.address) +
                             (chosen->read->into.remaining() - rest.remaining());
        rest.write(
            {source, random_->one_in(2) ? rest.remaining() : random_->up_to(rest.remaining())});
        return std::nullopt;
    }

    RemoteMemory lend(LoanId, UserBuffer buffer) override
    {
        return {std::bit_cast<std::uintptr_t>(buffer.bytes.data()), key_};
    }
    void revoke(LoanId) override { ++key_; }
    bool prefers_loan(UserBuffer) override { return random_->one_in(4); }
    bool try_end(LoanId loan) override
    {
        if (ends_late_)
            ending_.push_back(loan);
        return !ends_late_;
    }

    std::size_t share_of(std::size_t size, bool) override
    {
        return random_->pick<std::size_t>({0, size, size, random_->up_to(size)});
    }
    std::size_t largest_read() const override { return largest_read_; }
    ReadStart start_read(RangeRead& read) override
    {
        if (reads_.size() == window_)
            return ReadStart::no_room;
        if (read.into.remaining() % 31 == 0)
            return ReadStart::declined;
        reads_.push_back({&read, read.into});
        return ReadStart::started;
    }
    void cancel(RangeRead& read) override
    {
        std::erase_if(reads_, [&](const Started& started) { return started.read == &read; });
    }
    void withdraw() override
    {
        ++key_;
        reads_.clear();
        ending_.clear();
    }

private:
    struct Started {
        RangeRead* read;
        Cursor rest;
    };

    const BulkReads* far_ = nullptr;
    Random* random_ = nullptr;
    std::size_t window_ = 0;
    std::size_t largest_read_ = 0;
    std::uint64_t failure_odds_ = 0;
    std::uint64_t key_ = 0;
    bool ends_late_ = false;
    std::vector<Started> reads_;
    std::vector<LoanId> ending_;
};

} // namespace weft::sim
