#include "api/ep/ordinary_endpoint.h"

#include "api/ep/membership.h"
#include "api/ops/tables.h"

namespace weft {
namespace {

template <class T>
int bind_once(T& object, const Domain& domain, std::optional<Use<T>>& binding)
{
    if (binding)
        return -FI_EINVAL;
    if (&object.domain() != &domain)
        return -FI_EDOMAIN;
    binding.emplace(object);
    return 0;
}

} // namespace

OrdinaryEndpoint::OrdinaryEndpoint(Domain& domain, const fi_info& info, void* context,
                                   const Identity* inherited)
    : Endpoint(transfer_ops, FI_CLASS_EP, domain, attr::granted_caps(info), info.tx_attr,
               info.rx_attr, context),
      wants_shared_receive_(info.ep_attr && info.ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT),
      is_inherited_(inherited != nullptr),
      config_(configure_endpoint(info, domain.address_format(), domain.auth_key(), inherited,
                                 attr::kind_of(info).type != EndpointType::connected))
{
    static constinit auto naming_ops = ops_with<fi_ops_cm>([](fi_ops_cm& table) {
        table.getname = method<&OrdinaryEndpoint::get_name>;
        table.setname = method<&OrdinaryEndpoint::set_name>;
        table.join = method<&OrdinaryEndpoint::join>;
    });
    cm = &naming_ops;
    options_ = EndpointOptions{attr::kind_of(info)};
}

int OrdinaryEndpoint::bind(struct fid& other, std::uint64_t flags)
{
    if (is_enabled())
        return bind_late(other, flags);
    if (AddressVector::is_one(&other))
        return bind_once(AddressVector::of(&other), domain(), addresses_);
    if (SharedTransmitContext::is_one(&other))
        return bind_once(SharedTransmitContext::of(&other), domain(), shared_transmit_);
    if (SharedReceiveContext* shared = SharedReceiveContext::find(other))
        return bind_once(*shared, domain(), shared_receive_);
    return Endpoint::bind(other, flags);
}

// Sandia OpenSHMEM enables its endpoint as a target, and binds what an initiator needs afterwards.
int OrdinaryEndpoint::bind_late(struct fid& other, std::uint64_t flags)
{
    if (wrapper_counters_)
        return -FI_EOPBADSTATE;
    // It has a worker of its own by now, and so no use for the context, which may be closed first.
    if (SharedTransmitContext::is_one(&other))
        return &SharedTransmitContext::of(&other).domain() == &domain() ? 0 : -FI_EDOMAIN;
    if (!EventCounter::is_one(&other) || (flags & ~attr::local_access))
        return -FI_EOPBADSTATE;
    std::list<Bindings> user(1);
    if (const int error = bind_counter(EventCounter::of(&other), flags, user.front()))
        return error;
    worker_->attach(user.front());
    late_counters_.splice(late_counters_.end(), user);
    open_data_path();
    return 0;
}

int OrdinaryEndpoint::set_name(void* name, std::size_t size)
{
    return is_enabled() ? -FI_EOPBADSTATE
                        : rename_endpoint(*config_, name, size, is_connectionless());
}

int OrdinaryEndpoint::join(const void* address, std::uint64_t flags, fid_mc** group, void* context)
{
    if (!(flags & FI_COLLECTIVE))
        throw Error(FI_ENOSYS, "weft has no multicast groups but those for collectives");
    if (flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV))
        return -FI_EBADFLAGS;
    if (!address || !group)
        return -FI_EINVAL;
    if (!(caps() & FI_COLLECTIVE))
        throw Error(FI_EOPNOTSUPP, "the endpoint lacks the capability FI_COLLECTIVE");
    if (!is_enabled())
        return -FI_EOPBADSTATE;
    if (!events())
        return -FI_ENOEQ;
    return join_group(*this, identity(), **addresses_, *events(),
                      *static_cast<const fi_collective_addr*>(address), group, context);
}

int OrdinaryEndpoint::start_worker(MsgSession* session)
{
    if (wants_shared_receive_ && (caps() & FI_RECV) && !shared_receive_)
        throw Error(FI_EOPBADSTATE,
                    "rx_ctx_cnt is FI_SHARED_CONTEXT, and no such context is bound");
    options_.apply_to(*config_);
    AddressVector* addresses = session ? nullptr : &**addresses_;
    Worker::Plan plan{.domain = domain(),
                      .config = *config_,
                      .caps = caps(),
                      .addresses = addresses ? addresses->for_workers() : Worker::Addresses{},
                      .has_one_user = true,
                      .session = session};
    if (shared_receive_) {
        plan.shared_receives = &(*shared_receive_)->receives();
        plan.receive_flags = receive_.forced_flags | receive_.message_flags;
    }
    if (shared_transmit_ && !shared_receive_ && !session &&
        SharedTransmitContext::can_share_worker(caps()))
        join_shared_worker(std::move(plan));
    else
        worker_ = std::make_shared<Worker>(std::move(plan), bindings_);
    if (shared_receive_)
        path_.caps &= ~FI_RECV;
    use(*worker_, addresses);
    return 0;
}

void OrdinaryEndpoint::join_shared_worker(Worker::Plan plan)
{
    if (!wrapper_counters_)
        wrapper_counters_ = std::make_shared<CounterSet>(std::exchange(bindings_.counter_set, {}));
    bindings_.receive = nullptr;
    plan.has_one_user = false;
    worker_ = (*shared_transmit_)->join(std::move(plan), bindings_);
    config_.reset();
    path_.rma_flags = op_flag::wrapped;
}

std::unique_ptr<ContextWrapper> OrdinaryEndpoint::wrapper_for(const RmaRequest& request) const
{
    CounterValue* counter = (*wrapper_counters_)[request.flags & attr::local_access];
    return std::make_unique<ContextWrapper>(
        ContextWrapper{request.context, {wrapper_counters_, counter}});
}

// A shared worker has nothing but RMA and atomic operations, each with a wrapper.
bool OrdinaryEndpoint::has_accesses_at(const Peer& peer) const
{
    bool has_any = false;
    const auto look_at = [&](const void* context) {
        const std::shared_ptr<CounterValue>& counter =
            static_cast<const ContextWrapper*>(context)->counter;
        has_any |=
            !counter.owner_before(wrapper_counters_) && !wrapper_counters_.owner_before(counter);
    };
    peer.initiator.for_each([&](const RmaOp& op) { look_at(op.context); });
    for (const List<PendingOp>* line : {&peer.pending.queue, &peer.pending.direct}) {
        line->for_each([&](const PendingOp& waiting) {
            look_at(std::get<RmaRequest>(waiting.request()).context);
        });
    }
    return has_any;
}

void OrdinaryEndpoint::stop()
{
    if (worker_ && wrapper_counters_) {
        worker_->finish_sending([this](const Peer& peer) { return has_accesses_at(peer); });
        worker_->detach(bindings_);
    }
    worker_.reset();
}

} // namespace weft
