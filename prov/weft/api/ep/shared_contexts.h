// The handles of shared transmit and receive contexts.
#pragma once

#include "api/ep/endpoint.h"

namespace weft {

// Endpoints keep their own queues, since an unused one costs nothing. What is worth sharing is a
// worker, and those that do nothing but start RMA and atomics need none of their own.
class SharedTransmitContext : public Object<SharedTransmitContext, fid_stx> {
public:
    static int open(fid_domain* domain, fi_tx_attr* attributes, fid_stx** handle, void* context);

    Domain& domain() const { return *domain_; }

    static bool can_share_worker(std::uint64_t caps);
    // One that has the same queue, address vector and key, or else a new one. It lasts as long as
    // anyone holds it, and each must detach first.
    std::shared_ptr<Worker> join(Worker::Plan plan, const Bindings& user);

private:
    struct Shared {
        const PolledQueue* queue;
        const AddressTable* addresses;
        std::string job_key;
        std::weak_ptr<Worker> worker;
    };

    SharedTransmitContext(Domain& domain, void* context);

    // Only to compare with: MPICH closes its domain first. The endpoints keep that open.
    Domain* domain_;
    std::mutex mutex_;
    std::vector<Shared> workers_;
};

// It takes receives from the moment that it is opened.
class SharedReceiveContext final : public Endpoint {
public:
    static int open(fid_domain* domain, fi_rx_attr* attributes, fid_ep** handle, void* context);
    // Null unless the handle is one.
    static SharedReceiveContext* find(struct fid& handle);

    int bind(struct fid& other, std::uint64_t flags) override;

    SharedReceives& receives() { return receives_; }

private:
    SharedReceiveContext(Domain& domain, const fi_rx_attr* attributes, void* context);

    int start() override { return 0; }
    void stop() override {}
    const Identity& identity() const override;

    SharedReceives receives_;
};

} // namespace weft
