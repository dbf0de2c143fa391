// A simulated direct path. An access takes effect at one step, and is reported at a later one.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "sim/random.h"
#include "wire/direct_path.h"

namespace weft::sim {

class Shortcut final : public DirectPath {
public:
    enum class Step { carried_out, done, stale };

    // For a new connection.
    void open(Shortcut& far, Random& random)
    {
        far_ = &far;
        random_ = &random;
        is_open_ = false;
        granted_.clear();
        withdraw_all();
    }

    // The far end is not told.
    void withdraw(std::uint64_t key) { shared_.erase(key); }
    void withdraw_all() { shared_.clear(); }

    std::size_t under_way() const { return accesses_.size(); }

    // Reports the oldest access, or carries out the next.
    Step step()
    {
        if (carried_out_ == accesses_.size() || (carried_out_ > 0 && random_->one_in(2))) {
            accesses_.pop_front();
            --carried_out_;
            return Step::done;
        }
        const DirectAccess& access = accesses_[carried_out_];
        const auto region = far_->shared_.find(access.range.key);
        if (region == far_->shared_.end())
            return Step::stale;
        const MutableBytes memory = region->second.subspan(access.range.address, access.range.size);
        access.is_read ? Cursor{access.local}.write(memory) : Cursor{access.local}.read(memory);
        ++carried_out_;
        if (!access.is_read)
            on_written(access, memory);
        return Step::carried_out;
    }

    void share(const SharedRegion& region) override
    {
        shared_[region.key] = region.memory;
        far_->granted_.insert(region.key);
        far_->is_open_ = true;
    }

    bool reaches(const DirectAccess& access) const override
    {
        return !access.atomic && access.range.size > 0 && granted_.contains(access.range.key);
    }

    std::size_t start(std::span<const DirectAccess> accesses) override
    {
        std::size_t count = 0;
        while (count < accesses.size() && !random_->one_in(8))
            accesses_.push_back(accesses[count++]);
        return count;
    }

    // Like an adapter, it knows less than what has happened.
    Unreported halt() override
    {
        const std::size_t done = random_->below(carried_out_ + 1);
        const std::size_t suspected =
            carried_out_ + random_->below(accesses_.size() - carried_out_ + 1);
        bool precedes_write = false;
        for (std::size_t i = suspected; i-- > done;) {
            precedes_write |= !accesses_[i].is_read;
            if (precedes_write)
                on_unrepeatable(accesses_[i], i < carried_out_);
        }
        accesses_.clear();
        carried_out_ = 0;
        withdraw_all();
        return {done, suspected - done};
    }

    // The target may change what has been written.
    std::function<void(const DirectAccess&, MutableBytes)> on_written = [](auto...) {};
    // It has to fail. Also tells whether it has been carried out.
    std::function<void(const DirectAccess&, bool)> on_unrepeatable = [](auto...) {};

private:
    Shortcut* far_ = nullptr;
    Random* random_ = nullptr;
    std::map<std::uint64_t, MutableBytes> shared_;
    std::set<std::uint64_t> granted_;
    std::deque<DirectAccess> accesses_;
    std::size_t carried_out_ = 0; // of the oldest
};

} // namespace weft::sim
