// Small numbers that stand for objects on the wire, where a pointer could not be checked.
#pragma once

#include <cstdint>
#include <vector>

namespace weft {

template <class T>
class IdTable {
public:
    bool has_free() const { return first_free_ != entries_.size(); }
    // What add() will return.
    std::uint32_t next_id() const { return first_free_; }

    // After this, one call of add() cannot throw.
    void reserve_one()
    {
        if (!has_free())
            entries_.push_back({nullptr, first_free_ + 1});
    }

    std::uint32_t add(T& object)
    {
        reserve_one();
        return add_to_free(object);
    }

    std::uint32_t add_to_free(T& object)
    {
        const std::uint32_t id = first_free_;
        first_free_ = entries_[id].next_free;
        entries_[id].object = &object;
        return id;
    }

    // Null for any number that is not in use.
    T* find(std::uint32_t id) const { return id < entries_.size() ? entries_[id].object : nullptr; }

    void remove(std::uint32_t id)
    {
        entries_[id] = {nullptr, first_free_};
        first_free_ = id;
    }

private:
    struct Entry {
        T* object;
        std::uint32_t next_free;
    };

    std::vector<Entry> entries_;
    std::uint32_t first_free_ = 0;
};

} // namespace weft
