// The tensors that one rank knows by name: those that are pending, and those in the cache.
//
// The cache changes only with what all ranks do in the same order, so a slot means the same tensor
// everywhere, and a bit for each slot says all that a rank has to say about a tensor seen before.
#pragma once

#include "lists.h"
#include "operation.h"

#include <unordered_map>

namespace weft::runtime {

struct Entry {
    enum class State { idle, waiting, requested, running };
    static constexpr std::size_t no_slot = SIZE_MAX;

    // Whether what is submitted is what all ranks have agreed on before.
    bool is_hit() const { return slot != no_slot && !has_changed; }

    const std::string* name = nullptr;
    State state = State::idle;
    Description description;
    std::size_t bytes = 0;
    std::vector<std::int64_t> rows; // of an allgather

    std::size_t slot = no_slot;
    bool has_changed = false;
    bool is_in_use = false; // since the search for a free slot last passed it

    // Unless it is idle:
    std::shared_ptr<Operation> operation;
    void* data = nullptr;
    std::shared_ptr<GatheredTensor> gathered;
    Instant since = never; // the first round that saw it
};

class Registry {
public:
    Entry& find_or_add(std::string_view name);
    Entry* find(std::string_view name);

    std::size_t slot_count() const { return slots_.size(); }
    void remember(Entry& entry);
    void forget(Entry& entry);

    // Ends its operation. The entry may be gone afterwards.
    void finish(Entry& entry, const std::exception_ptr& error = nullptr);
    void fail_all(const std::exception_ptr& error);

    std::size_t pending_count = 0;

private:
    struct Hash : std::hash<std::string_view> {
        using is_transparent = void;
    };

    std::size_t take_slot();
    void drop_if_unused(Entry& entry);

    std::unordered_map<std::string, Entry, Hash, std::equal_to<>> entries_;
    std::vector<Entry*> slots_;
    std::vector<std::size_t> free_slots_;
    std::size_t hand_ = 0;
};

} // namespace weft::runtime
