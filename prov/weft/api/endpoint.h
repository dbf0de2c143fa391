// A reliable connectionless endpoint: its set-up, its life and its end. Its transfer calls are in
// transfers.cc and one_sided.cc.
#pragma once

#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <list>

#include "api/address_vector.h"
#include "api/caretaker.h"
#include "api/completion_queue.h"
#include "api/event_counter.h"

namespace weft {

class Endpoint : public Object<Endpoint, fid_ep> {
public:
    // Transmit or receive.
    struct Direction {
        std::uint64_t op_flags = 0;     // for the calls that take no flags
        std::uint64_t forced_flags = 0; // for every call: FI_COMPLETION unless that is selective
        std::uint64_t message_flags =
            0; // for every message: op_flag::tallied if a counter is bound
        std::optional<Use<CompletionQueue>> queue;

        std::uint64_t default_flags() const { return op_flags | forced_flags; }
    };

    static int open(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context);
    ~Endpoint();

    int bind(struct fid& other, std::uint64_t flags);
    int control(int command, void* argument);
    void prepare_to_close();

    Domain& domain() const { return *domain_; }
    std::uint64_t caps() const { return caps_; }
    bool is_enabled() const { return transport_.has_value(); }
    bool is_bound_to(const EventCounter& counter) const;

    // These are for an enabled endpoint.
    Transport& transport() { return *transport_; }
    ProgressLock& lock() const { return *lock_; }
    const Direction& transmit() const { return transmit_; }
    const Direction& receive() const { return receive_; }
    std::size_t min_multi_recv() const { return min_multi_recv_; }
    // op_flag::tallied if a counter is bound for reads or writes.
    std::uint64_t access_flags() const { return access_flags_; }
    // The sender that a receive has to name.
    fi_addr_t wanted_source(fi_addr_t given) const { return given | any_source_; }
    // Follows a call that may have completed something, once it has left the lock.
    void start_triggered() const
    {
        if (domain_->triggers().has_due()) [[unlikely]]
            domain_->triggers().start_due({lock_.get()});
    }

    void on_inserted(fi_addr_t address, const Name& name);
    void on_removed(fi_addr_t address, const Name& name);

private:
    Endpoint(Domain& domain, const fi_info& info, const Name& place, void* context);

    int bind_queue(CompletionQueue& queue, std::uint64_t flags);
    int bind_counter(EventCounter& counter, std::uint64_t flags);
    int access_op_flags(int command, std::uint64_t& flags);
    int enable();
    void join_queues();
    void start();
    void stop() noexcept;
    template <class Visit>
    void for_each_queue(Visit visit);

    static int get_name(fid_t fid, void* name, std::size_t* size);
    static int get_option(fid_t fid, int level, int option, void* value, std::size_t* size);
    static int set_option(fid_t fid, int level, int option, const void* value, std::size_t size);
    static ssize_t cancel(fid_t fid, void* context);

    std::shared_ptr<ProgressLock> lock_;
    Direction transmit_;
    Direction receive_;
    std::uint64_t access_flags_ = 0;
    fi_addr_t any_source_; // all ones without FI_DIRECTED_RECV
    std::size_t min_multi_recv_ = 64;
    fi_ops_msg msg_ops_{};
    fi_ops_tagged tagged_ops_{};

    Use<Domain> domain_;
    std::optional<Use<AddressVector>> addresses_;
    std::optional<Use<EventQueue>> events_;
    std::list<Use<EventCounter>> event_counters_;
    Tallies tallies_;
    std::uint64_t caps_;
    pid_t process_ = getpid();
    Settings settings_;
    std::vector<verbs::Adapter> adapters_;
    Identity identity_;
    PublishedCounters counters_;
    // From fi_enable on.
    std::optional<Transport> transport_;
    std::optional<Connector> connector_;
    std::optional<Caretaker> caretaker_;
};

} // namespace weft
