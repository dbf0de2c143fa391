// A free list of objects of one type, so that the data path does not call malloc.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <utility>
#include <vector>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

namespace weft {

// Grows as needed, and shrinks when told to. Objects still in use at the end are not destroyed.
template <class T>
class Pool {
public:
    template <class... Arguments>
    T& make(Arguments&&... arguments)
    {
        if (!has_free()) [[unlikely]]
            grow();
        return make_from_free(std::forward<Arguments>(arguments)...);
    }

    bool has_free() const { return free_ != nullptr; }

    template <class... Arguments>
    [[gnu::always_inline]] T& make_from_free(Arguments&&... arguments)
    {
        Slot* slot = free_;
        ASAN_UNPOISON_MEMORY_REGION(slot, sizeof *slot);
        free_ = slot->next;
        ++in_use_;
        // Not T(), which would first clear all of a large object.
        if constexpr (sizeof...(arguments) == 0)
            return *new (slot->storage) T;
        else
            return *new (slot->storage) T(std::forward<Arguments>(arguments)...);
    }

    void destroy(T& object)
    {
        object.~T();
        --in_use_;
        add_free(reinterpret_cast<Slot*>(&object));
    }

    // After this, `count` calls of make() cannot run out of memory.
    void reserve(std::size_t count)
    {
        while (slabs_.size() * slots_per_slab < in_use_ + count)
            grow();
    }

    // Frees the slabs that hold no object. It takes time in proportion to the whole pool.
    void trim()
    {
        std::vector<std::size_t> free_slots(slabs_.size());
        std::ranges::sort(slabs_);
        const auto free_slots_around = [&](const Slot* slot) -> std::size_t& {
            const auto next = std::upper_bound(
                slabs_.begin(), slabs_.end(), slot,
                [](const Slot* one, const auto& slab) { return std::less<>{}(one, slab.get()); });
            return free_slots[next - slabs_.begin() - 1];
        };
        for (Slot* slot = free_; slot; slot = slot->next) {
            ASAN_UNPOISON_MEMORY_REGION(slot, sizeof *slot);
            ++free_slots_around(slot);
        }
        for (Slot* next = std::exchange(free_, nullptr); next;) {
            Slot* slot = std::exchange(next, next->next);
            if (free_slots_around(slot) < slots_per_slab)
                add_free(slot);
        }
        for (std::size_t i = 0; i < slabs_.size(); ++i) {
            if (free_slots[i] == slots_per_slab)
                slabs_[i].reset();
        }
        std::erase(slabs_, nullptr);
    }

    std::size_t in_use() const { return in_use_; }

private:
    union Slot {
        Slot* next;
        alignas(T) std::byte storage[sizeof(T)];
    };
    static constexpr std::size_t slots_per_slab = std::max<std::size_t>(16384 / sizeof(Slot), 1);

    void add_free(Slot* slot)
    {
        slot->next = free_;
        free_ = slot;
        ASAN_POISON_MEMORY_REGION(slot, sizeof *slot);
    }

    [[gnu::noinline]] void grow()
    {
        slabs_.push_back(std::make_unique_for_overwrite<Slot[]>(slots_per_slab));
        for (std::size_t i = slots_per_slab; i-- > 0;)
            add_free(&slabs_.back()[i]);
    }

    Slot* free_ = nullptr;
    std::size_t in_use_ = 0;
    std::vector<std::unique_ptr<Slot[]>> slabs_;
};

} // namespace weft
