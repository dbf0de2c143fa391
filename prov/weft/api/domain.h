#pragma once

#include <rdma/fi_domain.h>

#include "api/attributes.h"
#include "api/cq/event_queue.h"
#include "base/fi_compat.h"
#include "cm/peers/address_format.h"
#include "mem/device/device.h"
#include "mem/device/discovery.h"
#include "worker/progress_domain.h"

namespace weft {

class Domain : public Object<Domain, fid_domain>, public ProgressDomain {
public:
    using Control = int (*)(Domain& domain, int command, void* argument);

    // domain_ops.cc gives it its calls.
    Domain(Fabric& fabric, const fi_info& info, Control on_control, void* context)
        : Object(FI_CLASS_DOMAIN, context),
          ProgressDomain(attributes_in(info).threading,
                         load<unsigned>(&attributes_in(info).data_progress) == FI_PROGRESS_AUTO),
          fabric_(fabric), on_control_(on_control), address_format_(AddressFormat::require(info)),
          auth_key_(attr::auth_key_in(info.domain_attr)), mr_mode_(attributes_in(info).mr_mode),
          directs_receives_(attr::granted_caps(info) & FI_DIRECTED_RECV),
          is_for_connections_(attr::kind_of(info).type == EndpointType::connected),
          next_key_(random_first_key()),
          devices_(attr::wants_device_memory(info)
                       ? std::make_unique<device::DeviceTable>(device::find_driver())
                       : nullptr)
    {}

    int bind(struct fid& other, std::uint64_t flags)
    {
        if (flags & ~compat::reg_mr)
            return -FI_EBADFLAGS;
        if (const int error = EventQueue::bind_once(other, events_))
            return error;
        reports_registrations_ = flags != 0;
        return 0;
    }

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

    // Null without FI_HMEM.
    device::DeviceTable* devices() const { return devices_.get(); }

    bool uses_virtual_addresses() const { return mr_mode_ & (compat::mr_basic | FI_MR_VIRT_ADDR); }

    // For a new region.
    std::uint64_t choose_key(std::uint64_t requested)
    {
        return mr_mode_ & (compat::mr_basic | FI_MR_PROV_KEY) ? next_key_++ : requested;
    }

private:
    static const fi_domain_attr& attributes_in(const fi_info& info)
    {
        static constexpr fi_domain_attr defaults{};
        return info.domain_attr ? *info.domain_attr : defaults;
    }

    // Another domain's key, or one that has been closed, is then almost sure to be refused.
    static std::uint64_t random_first_key()
    {
        return load<std::uint64_t>(make_secret().data()) >> 1;
    }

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
    std::unique_ptr<device::DeviceTable> devices_;
};

} // namespace weft
