#pragma once

#include <rdma/fi_domain.h>

#include <memory>

#include "api/address_format.h"
#include "api/endpoint_set.h"
#include "api/event_queue.h"
#include "api/triggers.h"
#include "engine/regions.h"

namespace weft {

class Domain : public Object<Domain, fid_domain> {
public:
    static int open(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context);

    int bind(struct fid& other, std::uint64_t flags);
    int control(int command, void* argument);

    AddressFormat address_format() const { return address_format_; }
    const std::string& auth_key() const { return auth_key_; }
    std::uint32_t api_version() const { return fabric_->api_version; }

    // The domain's own, or under FI_THREAD_COMPLETION a new one.
    std::shared_ptr<ProgressLock> lock_for_new_queue() const;
    bool has_one_lock() const { return lock_ != nullptr; }

    EndpointSet& endpoints() { return endpoints_; }
    RegionTable& regions() { return regions_; }
    Triggers& triggers() { return triggers_; }

    bool uses_virtual_addresses() const { return mr_mode_ & (FI_MR_BASIC | FI_MR_VIRT_ADDR); }
    // For a new region.
    std::uint64_t choose_key(std::uint64_t requested);

private:
    Domain(Fabric& fabric, const fi_domain_attr& attributes, AddressFormat address_format,
           void* context);

    Use<Fabric> fabric_;
    std::optional<Use<EventQueue>> events_;
    AddressFormat address_format_;
    std::string auth_key_;
    int mr_mode_;
    std::atomic<std::uint64_t> next_key_;
    std::shared_ptr<ProgressLock> lock_;
    EndpointSet endpoints_;
    RegionTable regions_;
    Triggers triggers_;
};

} // namespace weft
