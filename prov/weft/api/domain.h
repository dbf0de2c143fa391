#pragma once

#include <rdma/fi_domain.h>

#include <memory>

#include "api/cq/event_queue.h"
#include "base/fi_compat.h"
#include "cm/peers/address_format.h"
#include "worker/progress_domain.h"

namespace weft {

class Domain : public Object<Domain, fid_domain>, public ProgressDomain {
public:
    using Control = int (*)(Domain& domain, int command, void* argument);

    // domain_ops.cc gives it its calls.
    Domain(Fabric& fabric, const fi_info& info, Control on_control, void* context);

    int bind(struct fid& other, std::uint64_t flags);
    int control(int command, void* argument) { return on_control_(*this, command, argument); }

    AddressFormat address_format() const { return address_format_; }
    const std::string& auth_key() const { return auth_key_; }
    std::uint32_t api_version() const { return fabric_->api_version; }

    // Null unless one is bound; the second also unless that is for registrations.
    EventQueue* events() const { return events_ ? &**events_ : nullptr; }
    EventQueue* registration_events() const { return reports_registrations_ ? events() : nullptr; }
    // Both are as its fi_info has it.
    bool directs_receives() const { return directs_receives_; }
    bool is_for_connections() const { return is_for_connections_; }

    bool uses_virtual_addresses() const { return mr_mode_ & (compat::mr_basic | FI_MR_VIRT_ADDR); }
    // For a new region.
    std::uint64_t choose_key(std::uint64_t requested);

private:
    Use<Fabric> fabric_;
    Control on_control_;
    std::optional<Use<EventQueue>> events_;
    AddressFormat address_format_;
    std::string auth_key_;
    int mr_mode_;
    bool reports_registrations_ = false;
    bool directs_receives_;
    bool is_for_connections_;
    std::atomic<std::uint64_t> next_key_;
};

} // namespace weft
