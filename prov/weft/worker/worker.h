// What runs behind an enabled endpoint: a data path, its connections and its thread, under one
// lock.
//
// An ordinary endpoint has one to itself. A scalable endpoint has one for each context, or pair of
// contexts. Endpoints that share a transmit context may share one.
//
// A small message takes a short path that makes no function call: try_send, try_post and
// try_deliver. A small access has try_access, try_serve and try_complete. Reading an empty
// completion queue has one too. It looks only at the local rings, and a message that it finds
// completes straight into the caller's array. Every fourth read is a full one, or every 256th with
// a single peer, so that nobody starves.
#pragma once

#include "api/av/address_vector.h"
#include "api/cq/completion_queue.h"
#include "api/cq/event_counter.h"
#include "cm/forwarding.h"
#include "worker/exit_flush.h"
#include "worker/progress_thread.h"
#include "worker/shared_receives.h"

namespace weft {

// Where one user of a worker wants to hear of its operations.
struct Bindings {
    CompletionQueue* transmit = nullptr;
    CompletionQueue* receive = nullptr;
    std::vector<EventCounter*> counters{}; // whose readers drive the worker
    CounterSet counter_set{};
};

// Its calls take the lock themselves, unless they say otherwise.
class Worker {
public:
    struct Plan {
        Domain& domain;
        EndpointConfig config;
        std::uint64_t caps;
        AddressVector* addresses = nullptr;
        Session* session = nullptr;
        SharedReceives* shared_receives = nullptr;
        std::uint64_t receive_flags = 0; // for the shared receives that complete here
    };

    // Bindings must last until they are detached, or the worker is destroyed.
    Worker(Plan plan, const Bindings& first);
    // Delivers what has been accepted, and says goodbye to every peer.
    ~Worker();
    Worker(const Worker&) = delete;
    Worker& operator=(const Worker&) = delete;

    ProgressLock& lock() const { return *lock_; }
    DataPath& data_path() { return data_path_; }
    const Identity& identity() const { return plan_.config.identity; }

    void attach(const Bindings& user);
    void detach(const Bindings& user);
    // For the connections that are made from now on.
    void set_dscp(std::uint8_t dscp);

    // Takes the calls that come to a listener under that key.
    void answer_for(std::shared_ptr<Forwarding> forwarding, Forwarding::Key key);
    // Both need the lock.
    void let_in(IncomingConnection call);
    void cancel_dial(PeerConnection& peer) { connection_manager_.cancel_dial(peer); }

    // Returns once no operation that has been accepted has a use for the application's memory, at
    // the peers that `matter`, or at all. Those that take nothing for the timeout are given up.
    using PeerTest = std::function<bool(const Peer&)>;
    void finish_sending(const PeerTest& matter = {});
    // Ends all receiving and all access to regions, and then says goodbye without waiting.
    void hang_up();

    void on_inserted(std::span<const AddressTable::Entry> entries);
    void on_removed(std::span<const AddressTable::Entry> entries);
    void on_renamed(fi_addr_t address);

private:
    PeerTable::Options peer_table_options();
    std::shared_ptr<ProgressLock> choose_lock(const Bindings& first) const;
    void start(const Bindings& first);
    void stop() noexcept;
    void report_to_users();
    void release(const Bindings& user);
    std::vector<PeerConnection*> owed_peers(const PeerTest& matter);

    std::unique_ptr<AddressTable> no_addresses_; // of a connected endpoint
    Plan plan_;
    DataPath data_path_;
    ConnectionManager connection_manager_;
    std::shared_ptr<ProgressLock> lock_;
    std::vector<const Bindings*> users_;
    std::shared_ptr<Forwarding> forwarding_;
    Forwarding::Key forwarding_key_ = 0;
    std::optional<ProgressThread> progress_thread_;
    std::optional<ExitFlush> exit_flush_;
};

} // namespace weft
