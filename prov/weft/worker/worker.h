// What runs behind an enabled endpoint: a data path in a poll set, bound to queues and counters.
//
// An ordinary endpoint has one to itself. A scalable endpoint has one for each context, or pair of
// contexts. Endpoints that share a transmit context may share one.
#pragma once

#include "cm/forwarding.h"
#include "worker/bindings.h"
#include "worker/exit_flush.h"
#include "worker/progress_domain.h"
#include "worker/shared_receives.h"

namespace weft {

// Its calls take the lock themselves.
class Worker : NonMovable {
public:
    // An address vector, which tells its workers of changes. A connected endpoint has none.
    struct Addresses {
        AddressTable* table = nullptr;
        unsigned context_bits = 0;
        GuardedSet<Worker>* workers = nullptr;
    };

    struct Plan {
        ProgressDomain& domain;
        EndpointConfig config;
        std::uint64_t caps;
        Addresses addresses{};
        bool has_one_user = false; // so its bindings never change, and it may share a poll set
        MsgSession* session = nullptr;
        SharedReceives* shared_receives = nullptr;
        std::uint64_t receive_flags = 0; // for the shared receives that complete here
    };

    // Bindings must last until they are detached, or the worker is destroyed.
    Worker(Plan plan, const Bindings& first);
    // Delivers what has been accepted, and says goodbye to every peer.
    ~Worker() { stop(); }

    ProgressLock& lock() const { return *poll_set_->lock(); }
    DataPath& data_path() { return *data_path_; }
    const Identity& identity() const { return plan_.config.identity; }

    void attach(const Bindings& user);
    void detach(const Bindings& user);
    // For the connections that are made from now on.
    void set_dscp(std::uint8_t dscp);
    // Takes the connections that come to a listener under that key.
    void accept_from(std::shared_ptr<Forwarding> forwarding, Forwarding::Key key);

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
    std::shared_ptr<ProgressLock> choose_lock(const Bindings& first) const;
    bool has_shared_addresses() const
    {
        return plan_.addresses.table && plan_.addresses.table->is_shared();
    }
    void join_poll_set(const Bindings& first, bool is_automatic);
    void start(const Bindings& first);
    void stop() noexcept;
    void flush_and_close();
    void report_to_users();
    void release(const Bindings& user);

    std::unique_ptr<AddressTable> no_addresses_; // of a connected endpoint
    Plan plan_;
    std::shared_ptr<PollSet> poll_set_;
    std::unique_ptr<DataPath> data_path_;
    std::vector<const Bindings*> users_;
    std::shared_ptr<Forwarding> forwarding_;
    Forwarding::Key forwarding_key_ = 0;
    std::optional<ExitFlush> exit_flush_;
};

} // namespace weft
