// Registered memory, and reads and writes of it.
#pragma once

#include "pair.h"

#include <rdma/fi_rma.h>

namespace weft::test {

// More limits that fi_weft(7) promises.
inline constexpr std::size_t rma_iov_limit = 8;
inline constexpr std::size_t snapshot_max = 16 * KiB; // Also the most in one range of an atomic.

inline constexpr std::uint64_t one_sided_caps =
    Options{}.caps | FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_FENCE | FI_TRIGGER;
inline constexpr std::uint64_t remote_rights = FI_REMOTE_READ | FI_REMOTE_WRITE;

// A byte of a peer's region.
struct Place {
    fi_addr_t peer;
    std::uint64_t address;
    std::uint64_t key;
};

// With a key that no other in this process has.
Owned<fid_mr> open_region(const Domain& domain, std::span<const iovec> pieces,
                          std::uint64_t rights = remote_rights, Where where = {});

// A region that starts out blank, on a cache line, between two guards that must stay blank.
class Window {
public:
    // `owner` is what the initiators call the endpoint.
    Window(const Endpoint& endpoint, fi_addr_t owner, std::size_t size,
           std::uint64_t rights = remote_rights);

    fid_mr* mr() const { return region_.get(); }
    std::span<std::uint8_t> bytes() const
    {
        mirror_.reconcile();
        return bytes_;
    }
    Place at(std::uint64_t offset = 0) const
    {
        return {start_.peer, start_.address + offset, start_.key};
    }

    void fill(std::uint64_t seed) const;
    void check_guards(Where where = {}) const;
    // Closes the region alone.
    void close() { region_.reset(); }

private:
    Bytes storage_;
    Mirror mirror_{storage_};
    std::span<std::uint8_t> bytes_;
    Owned<fid_mr> region_;
    Place start_;
};

// Through fi_writemsg and fi_readmsg, with the flags and the data of the envelope.
void start_write(const Endpoint& endpoint, Op& op, Place to, const Envelope& envelope = {},
                 Where where = {});
void start_read(const Endpoint& endpoint, Op& op, Place from, const Envelope& envelope = {},
                Where where = {});
Op& write(Endpoint& endpoint, Place to, std::size_t size, const Envelope& envelope = {},
          Where where = {});
Op& read(Endpoint& endpoint, Place from, std::size_t size, const Envelope& envelope = {},
         Where where = {});

// A fetching atomic on one FI_UINT64, with the operand 1.
Op& fetch_add(Endpoint& endpoint, Place place, fi_op op = FI_SUM);

// For a target in another process: it announces a window, and the initiator learns of it.
void announce(Place start, const Channel& other);
Place learn_window(fi_addr_t peer, const Channel& other);

} // namespace weft::test
