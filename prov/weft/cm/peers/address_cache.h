// From an address, which may name a receive context, to the peer that it was last found to mean.
#pragma once

#include "cm/peers/address_table.h"
#include "wire/handshake.h"

namespace weft {

struct PeerConnection;

class AddressCache {
public:
    AddressCache(const AddressTable& table, unsigned context_bits)
        : index_mask_(index_mask_for(context_bits)), context_shift_(63 - context_bits),
          is_shared_(table.is_shared()), changes_(table.changes()), changes_seen_(changes_)
    {}

    static fi_addr_t index_mask_for(unsigned context_bits) { return UINT64_MAX >> context_bits; }
    fi_addr_t index_of(fi_addr_t address) const { return address & index_mask_; }
    // In two steps, since there may be no such bits.
    std::size_t context_of(fi_addr_t address) const { return address >> 1 >> context_shift_; }

    // Null also for a context other than 0, or in a shared table.
    [[gnu::always_inline]] PeerConnection* find_plain(fi_addr_t address) const
    {
        return address < plain_.size() ? plain_[address] : nullptr;
    }

    [[gnu::always_inline]] PeerConnection* find(fi_addr_t address) const
    {
        if (address < plain_.size()) [[likely]]
            return plain_[address];
        const std::size_t context = context_of(address);
        if (context >= others_.size() || index_of(address) >= others_[context].size() || is_stale())
            return nullptr;
        return others_[context][index_of(address)];
    }

    // The context must be below `most_contexts`.
    void add(fi_addr_t address, PeerConnection& peer)
    {
        const std::size_t context = context_of(address);
        const bool is_plain = context == 0 && !is_shared_;
        if (!is_plain && context >= others_.size())
            others_.resize(context + 1);
        Table& table = is_plain ? plain_ : others_[context];
        table.grow_to(index_of(address) + 1);
        table[index_of(address)] = &peer;
    }

    // Those to every context. Returns where the one to context 0 led.
    PeerConnection* drop(fi_addr_t index)
    {
        const auto drop_from = [&](Table& table) {
            return index < table.size() && table[index] ? std::exchange(table[index], nullptr)
                                                        : nullptr;
        };
        PeerConnection* head =
            is_shared_ && !others_.empty() ? drop_from(others_[0]) : drop_from(plain_);
        std::ranges::for_each(others_, drop_from);
        return head;
    }

    // Whether a shared table has changed, so that any of them may be wrong.
    bool is_stale() const { return changes_.load(std::memory_order_relaxed) != changes_seen_; }
    void start_afresh()
    {
        changes_seen_ = changes_;
        others_.clear();
    }

private:
    using Table = SparseArray<PeerConnection*>;

    Table plain_; // to context 0, if no other process can change the address vector
    std::vector<Table> others_;
    fi_addr_t index_mask_;
    unsigned context_shift_;
    bool is_shared_;
    const std::atomic<std::uint64_t>& changes_;
    std::uint64_t changes_seen_;
};

} // namespace weft
