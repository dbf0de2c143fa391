// A simulated direct path. An access takes effect at one step, and is reported at a later one.
#pragma once

#include <deque>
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
        *this = {};
        far_ = &far;
        random_ = &random;
    }

    // The far end is not told.
    void withdraw(std::uint64_t key) { shared_.erase(key); }
    void withdraw_all() { shared_.clear(); }

    std::size_t under_way() const { return accesses_.size(); }

    // For the oldest access.
    Step step()
    {
        const DirectAccess& access = accesses_.front();
        if (std::exchange(is_carried_out_, false)) {
            accesses_.pop_front();
            return Step::done;
        }
        const auto region = far_->shared_.find(access.range.key);
        if (region == far_->shared_.end())
            return Step::stale;
        const MutableBytes memory = region->second.subspan(access.range.address, access.range.size);
        access.is_read ? Cursor{access.local}.write(memory) : Cursor{access.local}.read(memory);
        is_carried_out_ = true;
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
        return granted_.contains(access.range.key);
    }

    bool try_start(const DirectAccess& access) override
    {
        if (random_->one_in(8))
            return false;
        accesses_.push_back(access);
        return true;
    }

    void halt() override
    {
        accesses_.clear();
        withdraw_all();
    }

private:
    Shortcut* far_ = nullptr;
    Random* random_ = nullptr;
    std::map<std::uint64_t, MutableBytes> shared_;
    std::set<std::uint64_t> granted_;
    std::deque<DirectAccess> accesses_;
    bool is_carried_out_ = false;
};

} // namespace weft::sim
