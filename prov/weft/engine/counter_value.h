// The two values of one of libfabric's counters. Endpoints under different locks may share one, so
// any thread may call anything here.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

namespace weft {

class CounterValue {
public:
    enum class Unit { operations, bytes };

    // Both may be called with any lock held.
    CounterValue(Unit unit, std::function<void(const CounterValue&)> on_reached,
                 std::function<void()> on_change = {})
        : unit_(unit), on_reached_(std::move(on_reached)), on_change_(std::move(on_change))
    {}

    std::uint64_t successes() const { return successes_; }
    std::uint64_t errors() const { return errors_; }
    // Both together, which never wraps around.
    std::uint64_t total() const
    {
        std::uint64_t sum = 0;
        return __builtin_add_overflow(successes(), errors(), &sum) ? UINT64_MAX : sum;
    }

    void count_success(std::uint64_t size) { add(unit_ == Unit::bytes ? size : 1); }

    void add(std::uint64_t amount) { change(successes_, Change::add, amount); }
    void set(std::uint64_t value) { change(successes_, Change::set, value); }
    void add_errors(std::uint64_t amount) { change(errors_, Change::add, amount); }
    void set_errors(std::uint64_t value) { change(errors_, Change::set, value); }

    // Asks for one call of `on_reached`, at the first change that leaves total() at `threshold` or
    // above. The caller must then look for itself, in case that change has just happened.
    void watch_for(std::uint64_t threshold)
    {
        threshold_ = threshold;
        is_watched_ = true;
    }

    // The same for one call of `on_change`, at the next change of any kind.
    void watch_for_change() { is_change_watched_ = true; }

private:
    enum class Change { add, set };

    void change(std::atomic<std::uint64_t>& value, Change how, std::uint64_t operand)
    {
        how == Change::add ? value += operand : value = operand;
        if (is_watched_ && total() >= threshold_ && is_watched_.exchange(false)) [[unlikely]]
            on_reached_(*this);
        if (is_change_watched_ && is_change_watched_.exchange(false)) [[unlikely]]
            on_change_();
    }

    std::atomic<std::uint64_t> successes_{0};
    std::atomic<std::uint64_t> errors_{0};
    std::atomic<std::uint64_t> threshold_{0};
    std::atomic<bool> is_watched_{false};
    std::atomic<bool> is_change_watched_{false};
    Unit unit_;
    std::function<void(const CounterValue&)> on_reached_;
    std::function<void()> on_change_;
};

} // namespace weft
