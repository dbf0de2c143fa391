#include "api/ep/shared_contexts.h"

#include "api/ops/tables.h"

namespace weft {
namespace {

// On a connection, addresses mean nothing.
std::uint64_t caps_of(const Domain& domain, const fi_rx_attr* attributes)
{
    const bool asks = attributes && attributes->caps != 0
                          ? (attributes->caps & FI_DIRECTED_RECV) != 0
                          : domain.directs_receives();
    return attr::message_caps | FI_RECV | FI_MULTI_RECV |
           (asks && !domain.is_for_connections() ? FI_DIRECTED_RECV : 0);
}

} // namespace

// ---- Transmit

SharedTransmitContext::SharedTransmitContext(Domain& domain, void* context)
    : Object(FI_CLASS_STX_CTX, context), domain_(&domain)
{
    static constinit auto no_ops = ops_of<fi_ops_ep>(not_implemented);
    ops = &no_ops;
}

int SharedTransmitContext::open(fid_domain* domain, fi_tx_attr* attributes, fid_stx** handle,
                                void* context)
{
    if (!handle)
        return -FI_EINVAL;
    attr::require(attributes, nullptr);
    *handle = new SharedTransmitContext{Domain::of(domain), context};
    return 0;
}

bool SharedTransmitContext::can_share_worker(std::uint64_t caps)
{
    return !(caps & (FI_SEND | FI_RECV | attr::remote_access | FI_TRIGGER | FI_COLLECTIVE));
}

std::shared_ptr<Worker> SharedTransmitContext::join(Worker::Plan plan, const Bindings& user)
{
    const std::lock_guard lock{mutex_};
    std::erase_if(workers_, [](const Shared& shared) { return shared.worker.expired(); });
    Shared wanted{user.transmit, plan.addresses.table, plan.config.settings.job_key, {}};
    for (const Shared& shared : workers_) {
        if (shared.queue != wanted.queue || shared.addresses != wanted.addresses ||
            shared.job_key != wanted.job_key)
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

// ---- Receive

SharedReceiveContext::SharedReceiveContext(Domain& domain, const fi_rx_attr* attributes,
                                           void* context)
    : Endpoint(transfer_ops, FI_CLASS_SRX_CTX, domain, caps_of(domain, attributes), nullptr,
               attributes, context),
      receives_(domain.lock_for_any_thread())
{
    path_.lock = receives_.lock().get();
    path_.shared_receives = &receives_;
    open_data_path();
}

int SharedReceiveContext::open(fid_domain* domain, fi_rx_attr* attributes, fid_ep** handle,
                               void* context)
{
    if (!handle)
        return -FI_EINVAL;
    attr::require(nullptr, attributes);
    *handle = new SharedReceiveContext{Domain::of(domain), attributes, context};
    return 0;
}

SharedReceiveContext* SharedReceiveContext::find(struct fid& handle)
{
    if (!is_one(&handle) || handle.fclass != FI_CLASS_SRX_CTX)
        return nullptr;
    return &static_cast<SharedReceiveContext&>(of(&handle).principal());
}

// Some providers want a queue here too, so programs bind one. Receives complete at the endpoints.
int SharedReceiveContext::bind(struct fid& other, std::uint64_t)
{
    return CompletionQueue::is_one(&other) || EventCounter::is_one(&other) ? 0 : -FI_EINVAL;
}

const Identity& SharedReceiveContext::identity() const
{
    throw Error(FI_EOPNOTSUPP, "a shared receive context has no name");
}

} // namespace weft
