// An open adapter's protection domain, and what that adapter allows to be done with memory.
#pragma once

#include <atomic>
#include <list>
#include <vector>

#include "base/os/mapping.h"
#include "link/verbs/handles.h"
#include "link/verbs/packets.h"
#include "mem/extent.h"

namespace weft::verbs {

using MwHandle = Handle<ibv_mw, ibv_dealloc_mw>;

// Registered memory.
class Mr {
public:
    Mr() = default;
    Mr(MrHandle handle, Extent extent, std::uint64_t address)
        : handle_(std::move(handle)), shift_(address - extent.start)
    {}

    explicit operator bool() const { return handle_ != nullptr; }
    ibv_mr* get() const { return handle_.get(); }

    // As the adapter knows a byte within it.
    std::uint64_t address_of(const void* byte) const
    {
        return reinterpret_cast<std::uintptr_t>(byte) + shift_;
    }
    ibv_sge piece(Bytes memory) const
    {
        return {address_of(memory.data()), static_cast<std::uint32_t>(memory.size()),
                handle_->lkey};
    }

private:
    MrHandle handle_;
    std::uint64_t shift_ = 0;
};

// Registered memory of one queue pair's, which its peer can read and write.
struct ControlWords {
    std::atomic<std::uint64_t> suspension; // the peer's latest, of this side's direct accesses
    std::atomic<std::uint64_t> echo;       // what has been read back of this side's latest
    std::uint64_t flushed;                 // takes the reads whose result does not matter
};

// Which they are. It holds no pointer that a peer could change.
struct ControlSlot {
    ibv_sge piece(const auto& word) const { return mr->piece(std::as_bytes(std::span{&word, 1})); }

    ControlWords* words;
    const Mr* mr;
};

class ProtectionDomain : NonMovable {
public:
    // Throws if the adapter cannot be used.
    ProtectionDomain(ibv_context& context, const ibv_device_attr& limits, bool is_iwarp);

    ibv_pd& get() const { return *domain_; }

    // The bits of the real address that one for peers has to keep.
    std::uint64_t real_address_bits() const { return real_address_bits_; }
    // An adapter's keys are easy to guess, and good for every peer. With a random address as well,
    // the memory is open only to those who were told.
    static std::uint64_t secret_address(std::uintptr_t start, std::uint64_t kept_bits);

    // `access` holds IBV_ACCESS_ flags. Empty, with errno set, if it fails.
    Mr try_register(Extent extent, unsigned access, std::uint64_t address) const;
    // For weft's own memory. Throws if it fails.
    Mr register_own(const Mapping& memory, unsigned access) const;

    // What the destination of an RDMA read needs. On iWARP the response is a write by the peer.
    unsigned sink_access() const { return sink_access_; }

    // Zeroed. Throws if there is no memory.
    ControlSlot take_slot();
    void give_back(ControlSlot slot) { free_slots_.push_back(slot); }
    bool is_relaxed_only() const { return is_relaxed_only_; }

    // ---- Memory windows of type 2, each of which opens memory to one queue pair alone.

    bool has_windows() const { return most_windows_ > 0; }
    // Null if there are no more.
    MwHandle take_window();
    // For one that is not bound, or null in place of one that has been destroyed.
    void give_back(MwHandle window);

private:
    struct ControlPage {
        Mapping memory;
        Mr mr{};
    };

    void add_control_page();

    Handle<ibv_pd, ibv_dealloc_pd> domain_;
    std::uint64_t real_address_bits_;
    unsigned sink_access_;
    bool is_relaxed_only_ = false;
    std::list<ControlPage> control_pages_;
    std::vector<ControlSlot> free_slots_; // has room for all
    std::size_t most_windows_ = 0;
    std::size_t windows_ = 0;
    std::vector<MwHandle> free_windows_; // has room for all
};

} // namespace weft::verbs
