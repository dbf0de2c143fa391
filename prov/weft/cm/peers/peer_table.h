// The peers that an endpoint has had to do with, by their address in the vector and by their keys.
// A peer that has only been inserted costs nothing here.
#pragma once

#include <list>

#include "cm/identity.h"
#include "cm/peers/address_cache.h"
#include "cm/peers/address_format.h"
#include "cm/peers/peer_connection.h"

namespace weft {

class PeerTable {
public:
    struct Options {
        AddressTable& table;
        unsigned context_bits = 0;
        bool reports_sources = false;
        std::optional<AddressFormat> raw_format{}; // with FI_SOURCE_ERR
    };

    PeerTable(EndpointPeers& owner, Engine& engine, const Identity& identity,
              const Options& options)
        : routes_(options.table, options.context_bits), owner_(owner), engine_(engine),
          identity_(identity), table_(options.table), reports_sources_(options.reports_sources),
          raw_format_(options.raw_format)
    {}

    // Null for an address that is not in the vector.
    PeerConnection* find(fi_addr_t address)
    {
        PeerConnection* peer = find_routed(address);
        return peer ? peer : resolve(address);
    }
    // Null also for one that has not been used yet.
    [[gnu::always_inline]] PeerConnection* find_routed(fi_addr_t address) const
    {
        return routes_.find(address);
    }

    [[gnu::always_inline]] PeerConnection* find_plain(fi_addr_t address) const
    {
        return routes_.find_plain(address);
    }

    // Without its receive context.
    fi_addr_t index_of(fi_addr_t address) const { return routes_.index_of(address); }

    // One that has not ended, and has given this id in a handshake. Null if there is none.
    PeerConnection* find_by_id(PeerKey id, ContextId context) const;
    // The number of the latest such peer that has ended, or 0.
    std::uint64_t latest_ended(PeerKey id, ContextId context) const;
    // Whether another context of the peer's endpoint has given another id.
    static bool contradicts(const PeerConnection& peer, PeerKey id);
    // The sender of a first hello. `keys` come from keys_of().
    PeerConnection& admit(const Greeting& hello, std::span<const PeerKey> keys);
    // For a peer that is about to be connected.
    void identify(PeerConnection& peer, const Greeting& greeting, std::span<const PeerKey> keys);
    // For the time between a proof and its outcome. Empty takes the id back.
    void set_id(PeerConnection& peer, std::optional<PeerKey> id);
    // The sender of a datagram. Null if none of its keys is known; it can then be added.
    PeerConnection* find_by_keys(std::span<const PeerKey> keys) const;
    PeerConnection& add_stranger(const Name& name, std::span<const PeerKey> keys);

    // The one peer of a connected endpoint, at address 0 until that route is dropped.
    PeerConnection& add_sole();
    void name_sole(const Name& name);
    void drop_route(fi_addr_t address);

    // Directed receives name `origin` for each context of the endpoint, while it keeps its address.
    void set_origin(PeerConnection& head, const Peer& origin);

    // For all contexts of the endpoint. A negative rank or a null host leaves what is known.
    static void set_label(PeerConnection& head, int rank, const char* host);
    // Of the endpoint at address 0, if the vector has its whole name.
    std::optional<PeerKey> first_id() const;

    // Whether on_inserted() could matter. The one call that needs no lock.
    bool has_strangers() const { return strangers_.load() > 0; }
    void on_inserted(fi_addr_t address, PeerKey key);
    void on_removed(fi_addr_t address, PeerKey key);
    // Its user id has changed.
    void on_renamed(fi_addr_t address);
    // Learns what has been done to a shared table.
    void keep_up()
    {
        if (routes_.is_stale()) [[unlikely]]
            review_addresses();
    }

    // Peers that have left are forgotten in batches, and never the latest: their names may be about
    // to be inserted.
    void on_left() { ++leavers_; }
    bool has_many_leavers() const { return leavers_ >= std::max(least_batch, peers_.size() / 8); }
    // Destroys peers, so nobody may hold one that has no connection and wants none.
    void forget_leavers();

    std::list<PeerConnection>& peers() { return peers_; }

private:
    static constexpr std::size_t least_batch = 128;

    static bool is_superseded(const PeerConnection& peer, const Name& name, fi_addr_t address);
    static bool is_at_rest(const PeerConnection& peer);

    PeerKey as_filed(PeerKey key) const { return identity_.has_key(key) ? identity_.id() : key; }
    std::vector<PeerConnection*> filed_under(PeerKey key) const;
    PeerConnection* known_as(PeerKey key) const;
    void file(PeerConnection& head, PeerKey key);
    void unfile(PeerConnection& head, PeerKey key);

    PeerConnection& add(std::string name);
    PeerConnection& add_head(std::string name, PeerKey key);
    PeerConnection& add_context(PeerConnection& head, ContextId context);
    PeerConnection* resolve(fi_addr_t address);
    PeerConnection* resolve_head(fi_addr_t index);
    PeerConnection& head_for(const Greeting& hello, std::span<const PeerKey> keys);
    void succeed(PeerConnection& successor, PeerConnection& predecessor);

    void set_address(PeerConnection& head, fi_addr_t address);
    void set_raw_address(PeerConnection& head, const Name& name);
    void look_for_address(PeerConnection& head, PeerKey key);
    void review_addresses();
    bool is_in_table(const PeerConnection& head);

    AddressCache routes_;
    EndpointPeers& owner_;
    Engine& engine_;
    const Identity& identity_;
    AddressTable& table_;
    bool reports_sources_;
    std::optional<AddressFormat> raw_format_;
    std::list<PeerConnection> peers_;
    PeerConnection* sole_ = nullptr;
    // Processes that have had the same host and port, one after the other, share a key.
    std::unordered_multimap<PeerKey, PeerConnection*> by_key_;
    std::uint64_t peers_made_ = 0;
    std::size_t leavers_ = 0;
    std::atomic<std::size_t> strangers_{0}; // endpoints whose source cannot be reported
};

} // namespace weft
