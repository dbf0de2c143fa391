#pragma once

#include <rdma/fi_domain.h>

#include <memory>

#include "api/address_format.h"
#include "api/event_queue.h"
#include "base/progress_lock.h"

namespace weft {

class Domain : public Object<Domain, fid_domain> {
public:
    static int open(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context);

    int bind(struct fid& other, std::uint64_t flags);

    AddressFormat address_format() const { return address_format_; }
    std::uint32_t api_version() const { return fabric_->api_version; }

    // The domain's own, or under FI_THREAD_COMPLETION a new one.
    std::shared_ptr<ProgressLock> lock_for_new_queue() const;

private:
    Domain(Fabric& fabric, fi_threading threading, AddressFormat address_format, void* context);

    Use<Fabric> fabric_;
    std::optional<Use<EventQueue>> events_;
    AddressFormat address_format_;

    std::shared_ptr<ProgressLock> lock_;
};

} // namespace weft
