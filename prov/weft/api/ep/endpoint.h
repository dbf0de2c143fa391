// What every handle has that transfers can be posted to: its bindings, its default flags, and the
// worker behind it. Its transfer calls are in ops/.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <list>
#include <optional>
#include <utility>

#include "api/attributes.h"
#include "api/av/address_vector.h"
#include "api/cq/completion_queue.h"
#include "api/cq/event_counter.h"
#include "api/ep/configure.h"
#include "base/bytes.h"
#include "worker/worker.h"

namespace weft {

class Endpoint : public Object<Endpoint, fid_ep> {
public:
    // Transmit or receive.
    struct Direction {
        std::uint64_t op_flags = 0;      // for the calls that take no flags
        std::uint64_t forced_flags = 0;  // for every call: FI_COMPLETION unless that is selective
        std::uint64_t message_flags = 0; // for every message: op_flag::has_counter, FI_SOURCE_ERR
        std::size_t depth = attr::default_queue_size;

        std::uint64_t default_flags() const { return op_flags | forced_flags; }
    };

    // Each fills the tables of its transfer calls. ops/tables.h has them.
    struct TransferOps {
        void (*on_open)(Endpoint& endpoint);
        void (*on_enable)(Endpoint& endpoint);
    };

    virtual ~Endpoint() = default;

    virtual int bind(struct fid& other, std::uint64_t flags);
    int control(int command, void* argument);
    void prepare_to_close();

    Domain& domain() const { return *domain_; }
    std::uint64_t caps() const { return path_.caps; }
    // Whether descriptors may name device memory.
    bool has_device_memory() const { return has_device_memory_; }
    bool is_enabled() const { return path_.lock != nullptr; }
    // Itself, unless it is an alias.
    Endpoint& principal() const { return *principal_; }
    const Bindings& bindings() const { return bindings_; }

    // ---- For the transfer calls of an enabled endpoint.

    ProgressLock& lock() const { return *path_.lock; }
    // A shared receive context has the second instead of the first.
    DataPath& data_path() const { return *path_.data_path; }
    SharedReceives* shared_receives() const { return path_.shared_receives; }
    Receiver& receiver() const;
    const Direction& transmit() const { return transmit_; }
    const Direction& receive() const { return receive_; }
    std::size_t min_multi_recv() const { return principal_->options_.min_multi_recv(); }
    // op_flag::has_counter if a counter is bound for reads or writes. op_flag::wrapped instead if
    // the worker is shared, and each operation needs a wrapper_for() it.
    std::uint64_t rma_flags() const { return path_.rma_flags; }
    virtual std::unique_ptr<ContextWrapper> wrapper_for(const RmaRequest&) const { return nullptr; }

    fi_addr_t wanted_target(fi_addr_t given) const { return given & path_.target_mask; }
    // The sender that a receive has to name.
    fi_addr_t wanted_source(fi_addr_t given) const
    {
        return (given | path_.any_source) == FI_ADDR_UNSPEC ? path_.undirected
                                                            : given & path_.source_mask;
    }
    // Needs the lock. Returns 0, having set `peer`, or a negative FI_E* value.
    int find_target(fi_addr_t given, PeerConnection*& peer) const
    {
        if (const MsgSession* session = data_path().session(); session && !session->is_connected())
            return -FI_ENOTCONN;
        peer = data_path().peer_table().find(wanted_target(given));
        return peer ? 0 : -FI_EINVAL;
    }

    // Starts an RMA or atomic operation. Needs the lock, and returns what the data path does.
    int post_rma(fi_addr_t given, const RmaRequest& request) const
    {
        PeerConnection* peer = nullptr;
        const int error = find_target(given, peer);
        return error ? error : data_path().post_rma(*peer, request);
    }

    // Starts an operation under the lock. Its `wrapper` may be null, and is kept unless that
    // refuses.
    int run_with(std::unique_ptr<ContextWrapper> wrapper, auto start) const
    {
        const int result = lock().run([&] {
            // Its report destroys it. If this throws, there is no telling whether one will come.
            ContextWrapper* given = wrapper.release();
            const int refusal = start();
            if (refusal != 0)
                wrapper.reset(given);
            return refusal;
        });
        start_triggered();
        return result;
    }

    // Follows a call that may have completed something, once it has left the lock.
    void start_triggered() const
    {
        if (domain_->triggers().has_due()) [[unlikely]]
            domain_->triggers().start_due({path_.lock});
    }

protected:
    // All that an alias has in common with its endpoint.
    struct HotFields {
        ProgressLock* lock = nullptr;
        DataPath* data_path = nullptr;
        SharedReceives* shared_receives = nullptr;
        std::uint64_t caps = 0;
        std::uint64_t rma_flags = 0;
        // A connected endpoint takes any address for 0, where its peer is.
        fi_addr_t target_mask = UINT64_MAX;
        fi_addr_t undirected = FI_ADDR_UNSPEC;
        fi_addr_t any_source = 0;           // all ones without FI_DIRECTED_RECV
        fi_addr_t source_mask = UINT64_MAX; // leaves out the receive context
    };

    // Either of the attributes may be null.
    Endpoint(const TransferOps& transfer_ops, std::size_t fid_class, Domain& domain,
             std::uint64_t caps, const fi_tx_attr* transmit, const fi_rx_attr* receive,
             void* context);

    // Takes a worker, with use(), or returns a negative FI_E* value.
    virtual int start() = 0;
    // Lets go of it. This is also called if there has been no start().
    virtual void stop() = 0;
    virtual const Identity& identity() const = 0;

    // The counter is added to those that drive the worker of `user`.
    int bind_counter(EventCounter& counter, std::uint64_t flags, Bindings& user);
    int enable();
    void use(Worker& worker, const AddressVector* addresses);
    // Makes the transfer calls work, on this handle and on its aliases.
    void open_data_path();
    EventQueue* events() const { return events_ ? &**events_ : domain_->events(); }

    int get_name(void* name, std::size_t* size) const;
    // Null once its links are settled, or if it has them from another.
    virtual const EndpointConfig* unsettled_config() const { return nullptr; }

    HotFields path_;
    Direction transmit_;
    Direction receive_;
    Bindings bindings_;
    EndpointOptions options_;

private:
    class Alias;

    int bind_queue(CompletionQueue& queue, std::uint64_t flags);
    int control_op_flags(int command, std::uint64_t& flags);
    int open_alias(const struct fi_alias& alias);
    void follow_principal();

    int get_option(int level, int option, void* value, std::size_t* size) const;
    int set_option(int level, int option, const void* value, std::size_t size);
    static ssize_t cancel(fid_t fid, void* context);
    ssize_t transmits_left() const;
    ssize_t receives_left() const;

    Use<Domain> domain_;
    bool has_device_memory_;
    const TransferOps& transfer_ops_;
    Endpoint* principal_ = this;
    fi_ops_msg msg_ops_{};
    fi_ops_tagged tagged_ops_{};
    std::list<Use<CompletionQueue>> queues_;
    std::list<Use<EventCounter>> event_counters_;
    std::optional<Use<EventQueue>> events_;
    std::mutex aliases_mutex_;
    std::vector<Endpoint*> aliases_;
};

} // namespace weft
