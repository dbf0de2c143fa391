// What fi_endpoint opens: an endpoint with an address of its own, and one context each way.
#pragma once

#include "api/ep/shared_contexts.h"

namespace weft {

// As it stands it is connectionless, reliable or not.
class OrdinaryEndpoint : public Endpoint {
public:
    OrdinaryEndpoint(Domain& domain, const fi_info& info, void* context,
                     const Identity* inherited = nullptr);

    // For an alias, this gives its endpoint.
    static OrdinaryEndpoint& of(auto* handle)
    {
        return static_cast<OrdinaryEndpoint&>(Endpoint::of(handle).principal());
    }

    int bind(struct fid& other, std::uint64_t flags) override;
    std::unique_ptr<ContextWrapper> wrapper_for(const RmaRequest& request) const override;

protected:
    int start() override { return addresses_ ? start_worker(nullptr) : -FI_ENOAV; }
    void stop() override;

    const Identity& identity() const override
    {
        return config_ ? config_->identity : worker_->identity();
    }

    const EndpointConfig* unsettled_config() const override
    {
        return is_enabled() || is_inherited_ ? nullptr : &*config_;
    }

    int start_worker(MsgSession* session);
    Worker& worker() const { return *worker_; }
    const EndpointConfig& config() const { return *config_; }
    int set_name(void* name, std::size_t size);

private:
    int bind_late(struct fid& other, std::uint64_t flags);
    int join(const void* address, std::uint64_t flags, fid_mc** group, void* context);

    bool is_connectionless() const { return config_->identity.type() != EndpointType::connected; }
    void join_shared_worker(Worker::Plan plan);
    bool has_accesses_at(const Peer& peer) const;

    std::optional<Use<AddressVector>> addresses_;
    std::optional<Use<SharedTransmitContext>> shared_transmit_;
    std::optional<Use<SharedReceiveContext>> shared_receive_;
    bool wants_shared_receive_;
    bool is_inherited_;                    // its address, from a passive endpoint
    std::optional<EndpointConfig> config_; // until it turns out to share a worker
    std::list<Bindings> late_counters_;    // each a further user of the worker
    std::shared_ptr<Worker> worker_;
    // On a shared worker: its counters, and with each wrapper a reference to them.
    std::shared_ptr<CounterSet> wrapper_counters_;
};

} // namespace weft
