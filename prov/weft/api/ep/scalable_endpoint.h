// One address for many contexts, which have workers of their own and so share nothing.
#pragma once

#include <map>

#include "api/ep/endpoint.h"
#include "cm/listener.h"

namespace weft {

// Safe for any thread. A worker lasts as long as the endpoint, so peers never see a context close.
class ScalableEndpoint : public Object<ScalableEndpoint, fid_ep> {
public:
    static int open(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context);

    int bind(struct fid& other, std::uint64_t flags);

    // Each context is enabled by itself, before this or after.
    int control(int command, void*) const { return command == FI_ENABLE ? 0 : -FI_ENOSYS; }

    void prepare_to_close() { workers_.clear(); }

    Domain& domain() const { return *domain_; }

private:
    class Context;

    ScalableEndpoint(Domain& domain, const fi_info& info, void* context);

    int open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** handle, void* context);
    int open_receive_context(int index, fi_rx_attr* attributes, fid_ep** handle, void* context);
    int get_name(void* name, std::size_t* size) const;
    int set_name(void* name, std::size_t size);
    int get_option(int level, int option, void* value, std::size_t* size) const;
    int set_option(int level, int option, const void* value, std::size_t size);

    int open_context(int index, const fi_tx_attr* transmit, const fi_rx_attr* receive,
                     fid_ep** handle, void* context);
    bool works_with_receiver(const Context& transmitter) const;
    Worker& worker_for(const Context& context);

    Use<Domain> domain_;
    std::uint64_t caps_;
    fi_tx_attr transmit_defaults_;
    fi_rx_attr receive_defaults_;
    EndpointOptions options_;

    std::optional<Use<AddressVector>> addresses_;
    std::optional<Use<EventQueue>> events_;

    EndpointConfig config_;

    mutable std::mutex mutex_;
    std::vector<Context*> transmitters_; // null where none is open
    std::vector<Context*> receivers_;
    std::shared_ptr<Forwarding> forwarding_ = std::make_shared<Forwarding>();
    std::optional<Listener> listener_;
    std::map<ContextId, std::unique_ptr<Worker>> workers_;
};

} // namespace weft
