#pragma once

#include <rdma/fi_domain.h>

#include <memory>

#include "api/cq/event_queue.h"
#include "api/ops/triggers.h"
#include "base/fi_compat.h"
#include "cm/peers/address_format.h"
#include "engine/rma/regions.h"
#include "worker/worker_set.h"

namespace weft {

class Domain : public Object<Domain, fid_domain> {
public:
    static int open(fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context);

    int bind(struct fid& other, std::uint64_t flags);
    int control(int command, void* argument);

    AddressFormat address_format() const { return address_format_; }
    const std::string& auth_key() const { return auth_key_; }
    std::uint32_t api_version() const { return fabric_->api_version; }

    // Null unless one is bound; the second also unless that is for registrations.
    EventQueue* events() const { return events_ ? &**events_ : nullptr; }
    EventQueue* registration_events() const { return reports_registrations_ ? events() : nullptr; }
    // Both are as its fi_info has it.
    bool directs_receives() const { return directs_receives_; }
    bool is_for_connections() const { return is_for_connections_; }
    bool has_automatic_progress() const { return has_automatic_progress_; }

    // Each is the domain's own under FI_THREAD_DOMAIN, and otherwise a new one.
    std::shared_ptr<ProgressLock> lock_for_new_queue() const;
    std::shared_ptr<ProgressLock> lock_for_any_thread() const;
    bool has_one_lock() const { return lock_ != nullptr; }
    // Held while workers and queues are joined or parted. Ranks above worker sets and progress
    // locks.
    std::mutex& wiring() { return wiring_; }

    WorkerSet& workers() { return workers_; }
    RegionTable& regions() { return regions_; }
    Triggers& triggers() { return triggers_; }

    bool uses_virtual_addresses() const { return mr_mode_ & (compat::mr_basic | FI_MR_VIRT_ADDR); }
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
    bool reports_registrations_ = false;
    bool directs_receives_ = false;
    bool is_for_connections_ = false;
    bool has_automatic_progress_;
    fi_threading threading_;
    std::atomic<std::uint64_t> next_key_;
    std::shared_ptr<ProgressLock> lock_;
    std::mutex wiring_;
    WorkerSet workers_;
    RegionTable regions_;
    Triggers triggers_;
};

} // namespace weft
