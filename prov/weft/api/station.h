// What runs behind an enabled endpoint: a transport, its connections and its thread, under one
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

#include "api/address_vector.h"
#include "api/caretaker.h"
#include "api/completion_queue.h"
#include "api/event_counter.h"
#include "api/exit_flush.h"
#include "api/forwarding.h"
#include "api/shared_receives.h"

namespace weft {

// Where one user of a station wants to hear of its operations.
struct Bindings {
    CompletionQueue* transmit = nullptr;
    CompletionQueue* receive = nullptr;
    std::vector<EventCounter*> counters{}; // whose readers drive the station
    Tallies tallies{};
};

// Its calls take the lock themselves, unless they say otherwise.
class Station {
public:
    struct Plan {
        Domain& domain;
        Site site;
        std::uint64_t caps;
        AddressVector* addresses = nullptr;
        Session* session = nullptr;
        SharedReceives* shared_receives = nullptr;
        std::uint64_t receive_flags = 0; // for the shared receives that complete here
    };

    // Bindings must last until they are detached, or the station is destroyed.
    Station(Plan plan, const Bindings& first);
    // Delivers what has been accepted, and says goodbye to every peer.
    ~Station();
    Station(const Station&) = delete;
    Station& operator=(const Station&) = delete;

    ProgressLock& lock() const { return *lock_; }
    Transport& transport() { return transport_; }
    const Identity& identity() const { return plan_.site.identity; }

    void attach(const Bindings& user);
    void detach(const Bindings& user);
    // For the connections that are made from now on.
    void set_dscp(std::uint8_t dscp);

    // Takes the calls that come to a reception under that key.
    void answer_for(std::shared_ptr<Forwarding> forwarding, Forwarding::Key key);
    // Both need the lock.
    void let_in(Call call);
    void cancel_dial(Contact& contact) { connector_.cancel_dial(contact); }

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
    Directory::Options directory_options();
    std::shared_ptr<ProgressLock> choose_lock(const Bindings& first) const;
    void start(const Bindings& first);
    void stop() noexcept;
    void report_to_users();
    void release(const Bindings& user);
    std::vector<Contact*> owed_contacts(const PeerTest& matter);

    std::unique_ptr<AddressTable> no_addresses_; // of a connected endpoint
    Plan plan_;
    Transport transport_;
    Connector connector_;
    std::shared_ptr<ProgressLock> lock_;
    std::vector<const Bindings*> users_;
    std::shared_ptr<Forwarding> forwarding_;
    Forwarding::Key forwarding_key_ = 0;
    std::optional<Caretaker> caretaker_;
    std::optional<ExitFlush> exit_flush_;
};

} // namespace weft
