// The handles of shared transmit and receive contexts.
#pragma once

#include "api/ep/endpoint.h"
#include "api/ops/tables.h"

namespace weft {

// Endpoints keep their own queues, since an unused one costs nothing. What is worth sharing is a
// worker, and those that do nothing but start RMA and atomics need none of their own.
class SharedTransmitContext : public Object<SharedTransmitContext, fid_stx> {
public:
    static int open(fid_domain* domain, fi_tx_attr* attributes, fid_stx** handle, void* context)
    {
        if (!handle)
            return -FI_EINVAL;
        attr::require(attributes, nullptr);
        *handle = new SharedTransmitContext{Domain::of(domain), context};
        return 0;
    }

    Domain& domain() const { return *domain_; }

    static bool can_share_worker(std::uint64_t caps)
    {
        return !(caps & (FI_SEND | FI_RECV | attr::remote_access | FI_TRIGGER | FI_COLLECTIVE));
    }

    // One that has the same queue, address vector, key and links, or else a new one. It lasts as
    // long as anyone holds it, and each must detach first.
    std::shared_ptr<Worker> join(Worker::Plan plan, const Bindings& user)
    {
        const std::lock_guard lock{mutex_};
        std::erase_if(workers_, [](const Shared& shared) { return shared.worker.expired(); });
        Shared wanted{user.transmit,
                      plan.addresses.table,
                      plan.config.settings.job_key,
                      plan.config.settings.links,
                      {}};
        for (const Shared& shared : workers_) {
            if (shared.queue != wanted.queue || shared.addresses != wanted.addresses ||
                shared.job_key != wanted.job_key || shared.links != wanted.links)
                continue;
            if (std::shared_ptr<Worker> worker = shared.worker.lock()) {
                worker->attach(user);
                return worker;
            }
        }
        workers_.reserve(workers_.size() + 1);
        auto worker = std::make_shared<Worker>(std::move(plan), user);
        wanted.worker = worker;
        workers_.push_back(std::move(wanted));
        return worker;
    }

private:
    struct Shared {
        const PolledQueue* queue;
        const AddressTable* addresses;
        std::string job_key;
        std::vector<LinkId> links;
        std::weak_ptr<Worker> worker;
    };

    SharedTransmitContext(Domain& domain, void* context)
        : Object(FI_CLASS_STX_CTX, context), domain_(&domain)
    {
        static constinit auto no_ops = ops_of<fi_ops_ep>(not_implemented);
        ops = &no_ops;
    }

    // Only to compare with: MPICH closes its domain first. The endpoints keep that open.
    Domain* domain_;
    std::mutex mutex_;
    std::vector<Shared> workers_;
};

// It takes receives from the moment that it is opened.
class SharedReceiveContext final : public Endpoint {
public:
    static int open(fid_domain* domain, fi_rx_attr* attributes, fid_ep** handle, void* context)
    {
        if (!handle)
            return -FI_EINVAL;
        attr::require(nullptr, attributes);
        *handle = new SharedReceiveContext{Domain::of(domain), attributes, context};
        return 0;
    }

    // Null unless the handle is one.
    static SharedReceiveContext* find(struct fid& handle)
    {
        if (!is_one(&handle) || handle.fclass != FI_CLASS_SRX_CTX)
            return nullptr;
        return &static_cast<SharedReceiveContext&>(of(&handle).principal());
    }

    // Some providers want a queue here too, so programs bind one. Receives complete at the
    // endpoints.
    int bind(struct fid& other, std::uint64_t) override
    {
        return CompletionQueue::is_one(&other) || EventCounter::is_one(&other) ? 0 : -FI_EINVAL;
    }

    SharedReceives& receives() { return receives_; }

private:
    SharedReceiveContext(Domain& domain, const fi_rx_attr* attributes, void* context)
        : Endpoint(transfer_ops, FI_CLASS_SRX_CTX, domain, caps_of(domain, attributes), nullptr,
                   attributes, context),
          receives_(domain.lock_for_any_thread())
    {
        path_.lock = receives_.lock().get();
        path_.shared_receives = &receives_;
        open_data_path();
    }

    // On a connection, addresses mean nothing.
    static std::uint64_t caps_of(const Domain& domain, const fi_rx_attr* attributes)
    {
        const bool asks = attributes && attributes->caps != 0
                              ? (attributes->caps & FI_DIRECTED_RECV) != 0
                              : domain.directs_receives();
        return attr::message_caps | FI_RECV | FI_MULTI_RECV |
               (asks && !domain.is_for_connections() ? FI_DIRECTED_RECV : 0);
    }

    int start() override { return 0; }
    void stop() override {}

    const Identity& identity() const override
    {
        throw Error(FI_EOPNOTSUPP, "a shared receive context has no name");
    }

    SharedReceives receives_;
};

} // namespace weft
