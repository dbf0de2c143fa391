// The target's half of RMA and atomics: checks each request against the regions, carries it out as
// it arrives, and answers it. A request that fails a check touches no memory at all.
#pragma once

#include "engine/regions.h"
#include "engine/reporter.h"

namespace weft {

class Target {
public:
    explicit Target(Agenda& agenda) : agenda_(agenda) {}

    // Until this is called, every request is denied. `rights` are the endpoint's: FI_REMOTE_READ
    // and FI_REMOTE_WRITE. Without a queue, so is any that brings completion data.
    void expose(RegionTable& regions, std::uint64_t rights);
    void report_to(Reporter reporter, bool has_queue);

    // After each of these, nothing here or in an outbox points into the region, or into any region.
    void revoke(std::uint64_t key, const Region& region);
    void close();

    // ---- What peers send. Each throws an Error if the peer breaks the protocol.

    void on_range(Peer& peer, const RangeFrame& frame);
    void on_read(Peer& peer, const ReadFrame& frame);
    // These two say where the body goes. Then on_body_end() follows the last byte of that.
    Service& on_write(Peer& peer, const WriteFrame& frame);
    Service& on_atomic(Peer& peer, const AtomicFrame& frame);
    void on_body_end(Peer& peer);

    // Keeps about one chunk of long replies ahead of the link.
    void write_replies(Peer& peer);
    // Ends the long reads whose last byte the outbox has let go of.
    void on_released(Peer& peer)
    {
        for (Service* read = peer.lent_reads.front(); read && read->end <= peer.outbox.released();
             read = peer.lent_reads.front())
            finish(*read);
    }
    void on_ended(Peer& peer);

    // Whether some reply cannot leave without further progress.
    bool has_long_reads() const { return long_reads_ > 0; }
    std::size_t records_in_use() const { return services_.in_use(); }

private:
    Service& service_for(Peer& peer);
    Service& begin(Peer& peer, std::uint32_t id, const Range& range, std::uint64_t flags);
    Region* find_region(std::uint64_t key);
    void locate(Service& service);
    void run_atomic(Service& service);
    void take_back(Service& service, Denial cause);
    void stop_replying(Service& service);

    // Each of these destroys the service.
    void reply(Service& service, Cursor body);
    void finish(Service& service);
    void deny(Service& service);
    void destroy(Service& service);

    Agenda& agenda_;
    Reporter reporter_;
    bool has_queue_ = false;
    std::uint64_t rights_ = 0;
    RegionTable* table_ = nullptr; // null once closed
    std::unordered_map<std::uint64_t, Region*> borrowed_;
    Pool<Service> services_;
    List<Service, AtAnyPeer> active_;
    std::size_t long_reads_ = 0;
    std::vector<std::byte> fetched_;
};

} // namespace weft
