// An open adapter's protection domain, and what that adapter allows to be done with memory.
#pragma once

#include <list>
#include <vector>

#include "link/verbs/control_page.h"

namespace weft::verbs {

void destroy_window(ibv_mw* window); // since ibv_dealloc_mw() is static
using MwHandle = Handle<ibv_mw, destroy_window>;

inline constexpr unsigned remote_rights =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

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
    Mr register_own(Extent extent, unsigned access) const;

    // What the destination of an RDMA read needs. On iWARP the response is a write by the peer.
    unsigned sink_access() const { return sink_access_; }

    // Throws if there is no memory.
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
