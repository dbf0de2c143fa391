// Sets of objects that live elsewhere.
#pragma once

#include <algorithm>
#include <bit>
#include <mutex>
#include <span>
#include <vector>

namespace weft {

// An object stays until it has been removed as often as it was added.
template <class T>
class CountedSet {
public:
    std::span<T* const> items() const { return items_; }

    // Afterwards the next add() cannot fail.
    void reserve()
    {
        items_.reserve(std::bit_ceil(items_.size() + 1));
        counts_.reserve(items_.capacity());
    }

    void add(T& item)
    {
        if (const std::size_t index = find(item); index < items_.size()) {
            ++counts_[index];
            return;
        }
        reserve();
        counts_.push_back(1);
        items_.push_back(&item);
    }

    // Returns whether it is gone.
    bool remove(T& item)
    {
        const std::size_t index = find(item);
        if (index == items_.size() || --counts_[index] > 0)
            return false;
        items_.erase(items_.begin() + index);
        counts_.erase(counts_.begin() + index);
        return true;
    }

private:
    std::size_t find(T& item) const { return std::ranges::find(items_, &item) - items_.begin(); }

    std::vector<T*> items_;
    std::vector<std::size_t> counts_;
};

// The same for any thread, but not under a progress lock, which ranks below the mutex here.
template <class T>
class GuardedSet {
public:
    // None of them can be removed while this lives.
    struct Held : std::span<T* const> {
        std::unique_lock<std::mutex> lock;
    };

    void reserve()
    {
        const std::lock_guard lock{mutex_};
        set_.reserve();
    }

    void add(T& item)
    {
        const std::lock_guard lock{mutex_};
        set_.add(item);
    }

    bool remove(T& item)
    {
        const std::lock_guard lock{mutex_};
        return set_.remove(item);
    }

    Held hold()
    {
        std::unique_lock lock{mutex_};
        return {set_.items(), std::move(lock)};
    }

    // Empty if another thread holds them.
    Held try_hold()
    {
        std::unique_lock lock{mutex_, std::try_to_lock};
        return lock ? Held{set_.items(), std::move(lock)} : Held{};
    }

private:
    std::mutex mutex_;
    CountedSet<T> set_;
};

} // namespace weft
