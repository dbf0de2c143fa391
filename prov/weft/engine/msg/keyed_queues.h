// A hash table of first-in, first-out queues, one for each key. It is intrusive, and only a queue's
// first entry is in the table, so a long queue slows no other key down.
#pragma once

#include <bit>
#include <cstdint>
#include <new>
#include <vector>

namespace weft {

struct MatchKey {
    std::uint64_t tag;
    std::uintptr_t source;

    bool operator==(const MatchKey&) const = default;
};

struct KeyHook {
    MatchKey key;
    KeyHook* younger; // a ring through the entries of one key
    KeyHook* older;
    KeyHook* next_key;   // in the same bucket
    KeyHook** reference; // the pointer that leads here; null unless this is its key's first
};

class KeyedQueues {
public:
    // The seed keeps a peer from choosing tags that collide.
    explicit KeyedQueues(std::uint64_t seed = 0) : seed_(seed), buckets_(mask_ + 1) {}

    bool empty() const { return keys_ == 0; }

    KeyHook* first(MatchKey key) { return *find(key); }

    void make_room()
    {
        if (keys_ > mask_ / 4) [[unlikely]]
            rehash(4 * buckets_.size());
    }

    void trim()
    {
        if (const std::size_t enough = std::bit_ceil(8 * keys_ + 16); enough < buckets_.size())
            rehash(enough);
    }

    bool try_make_room() noexcept
    {
        try {
            make_room();
            return true;
        } catch (const std::bad_alloc&) {
            return false;
        }
    }

    // Needs room.
    [[gnu::always_inline]] void push(KeyHook& entry, MatchKey key)
    {
        entry.key = key;
        KeyHook** place = find(key);
        if (KeyHook* oldest = *place) {
            entry.reference = nullptr;
            entry.younger = oldest;
            entry.older = oldest->older;
            entry.older->younger = oldest->older = &entry;
        } else {
            entry.younger = entry.older = &entry;
            entry.next_key = nullptr;
            link(entry, place);
            ++keys_;
        }
    }

    [[gnu::always_inline]] void remove(KeyHook& entry)
    {
        if (entry.younger == &entry) {
            *entry.reference = entry.next_key;
            if (entry.next_key)
                entry.next_key->reference = entry.reference;
            --keys_;
            return;
        }
        entry.younger->older = entry.older;
        entry.older->younger = entry.younger;
        if (entry.reference) {
            entry.younger->next_key = entry.next_key;
            link(*entry.younger, entry.reference);
        }
    }

private:
    static constexpr std::uint64_t multiplier = 0x9e3779b97f4a7c15;

    [[gnu::always_inline]] KeyHook*& bucket(MatchKey key)
    {
        // The high half of a product depends on all of both factors. The first shift brings down
        // what only its top bits would show.
        std::uint64_t mixed = (key.tag ^ seed_) * multiplier + key.source;
        mixed = (mixed ^ mixed >> 32) * multiplier;
        return buckets_[mixed >> 32 & mask_];
    }

    [[gnu::always_inline]] KeyHook** find(MatchKey key)
    {
        KeyHook** place = &bucket(key);
        while (*place && (*place)->key != key)
            place = &(*place)->next_key;
        return place;
    }

    static void link(KeyHook& entry, KeyHook** place)
    {
        *place = &entry;
        entry.reference = place;
        if (entry.next_key)
            entry.next_key->reference = &entry.next_key;
    }

    [[gnu::noinline]] void rehash(std::size_t bucket_count)
    {
        std::vector<KeyHook*> old(bucket_count);
        old.swap(buckets_);
        mask_ = buckets_.size() - 1;
        for (KeyHook* chain : old) {
            while (KeyHook* entry = chain) {
                chain = entry->next_key;
                KeyHook*& head = bucket(entry->key);
                entry->next_key = head;
                link(*entry, &head);
            }
        }
    }

    std::size_t keys_ = 0;
    std::size_t mask_ = 15;
    std::uint64_t seed_;
    std::vector<KeyHook*> buckets_;
};

} // namespace weft
