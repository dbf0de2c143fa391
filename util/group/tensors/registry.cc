#include "registry.h"

#include "constants.h"

namespace weft::runtime {

Entry* Registry::find(std::string_view name)
{
    const auto found = entries_.find(name);
    return found == entries_.end() ? nullptr : &found->second;
}

Entry& Registry::find_or_add(std::string_view name)
{
    if (Entry* known = find(name))
        return *known;
    auto& [key, entry] = *entries_.try_emplace(std::string{name}).first;
    entry.name = &key;
    return entry;
}

void Registry::remember(Entry& entry)
{
    if (entry.slot == Entry::no_slot)
        entry.slot = take_slot();
    slots_[entry.slot] = &entry;
    entry.has_changed = entry.is_in_use = false;
}

// Names that never come back make way before those of every step.
std::size_t Registry::take_slot()
{
    if (free_slots_.empty() && slots_.size() < most_cached_tensors) {
        slots_.emplace_back();
        return slots_.size() - 1;
    }
    for (; free_slots_.empty(); hand_ = (hand_ + 1) % slots_.size()) {
        if (!std::exchange(slots_[hand_]->is_in_use, false))
            forget(*slots_[hand_]);
    }
    const std::size_t slot = free_slots_.back();
    free_slots_.pop_back();
    return slot;
}

void Registry::forget(Entry& entry)
{
    if (entry.slot == Entry::no_slot)
        return;
    free_slots_.push_back(entry.slot);
    slots_[std::exchange(entry.slot, Entry::no_slot)] = nullptr;
    drop_if_unused(entry);
}

void Registry::finish(Entry& entry, const std::exception_ptr& error)
{
    std::exchange(entry.operation, nullptr)->finish(error);
    entry.gathered.reset();
    entry.state = Entry::State::idle;
    --pending_count;
    drop_if_unused(entry);
}

void Registry::fail_all(const std::exception_ptr& error)
{
    for (auto next = entries_.begin(); next != entries_.end();) {
        Entry& entry = next++->second;
        if (entry.operation)
            finish(entry, error);
    }
}

void Registry::drop_if_unused(Entry& entry)
{
    if (entry.state == Entry::State::idle && entry.slot == Entry::no_slot)
        entries_.erase(entries_.find(*entry.name));
}

} // namespace weft::runtime
