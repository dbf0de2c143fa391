#include "api/ep/scalable_endpoint.h"

#include "api/ops/tables.h"

namespace weft {
namespace {

std::size_t context_count(const fi_info& info, std::size_t fi_ep_attr::*field)
{
    const std::size_t count = info.ep_attr ? info.ep_attr->*field : 0;
    if (count == FI_SHARED_CONTEXT)
        throw Error(FI_EINVAL, "a scalable endpoint cannot have a shared context");
    return std::max<std::size_t>(count, 1);
}

// A context may ask for less than its endpoint has.
std::uint64_t context_caps(std::uint64_t endpoints, const fi_tx_attr* transmit,
                           const fi_rx_attr* receive)
{
    fi_info asked{};
    if (transmit != nullptr)
        asked.caps = transmit->caps;
    else if (receive != nullptr)
        asked.caps = receive->caps;
    return endpoints & (transmit ? attr::tx_caps : attr::rx_caps) &
           (asked.caps != 0 ? attr::granted_caps(asked) : UINT64_MAX);
}

template <class Ops>
void refuse_calls(Ops*& table)
{
    static constinit Ops refusing = ops_of<Ops>(ErrorStub<-FI_EOPNOTSUPP>{});
    table = &refusing;
}

} // namespace

class ScalableEndpoint::Context final : public Endpoint {
public:
    // It has one of the two attributes.
    Context(ScalableEndpoint& owner, ContextId index, const fi_tx_attr* transmit,
            const fi_rx_attr* receive, void* context)
        : Endpoint(transfer_ops, transmit ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX, owner.domain(),
                   context_caps(owner.caps_, transmit, receive), transmit, receive, context),
          owner_(owner), index_(index), dscp_(owner.config_.settings.dscp)
    {
        if (transmit && transmit->tclass != FI_TC_UNSPEC)
            dscp_ = attr::dscp_of(transmit->tclass);
        options_ = owner.options_;
    }

    ContextId index() const { return index_; }
    bool transmits() const { return fid.fclass == FI_CLASS_TX_CTX; }
    std::uint8_t dscp() const { return dscp_; }

    // Programs bind with the flags of both directions.
    int bind(struct fid& other, std::uint64_t flags) override
    {
        if (AddressVector::is_one(&other))
            return owner_->bind(other, flags);
        constexpr std::uint64_t outgoing = FI_SEND | attr::local_access;
        const std::lock_guard lock{owner_->mutex_};
        return Endpoint::bind(other,
                              flags & ~(transmits() ? CounterSet::kinds & ~outgoing : outgoing));
    }

private:
    int start() override
    {
        const std::lock_guard lock{owner_->mutex_};
        if (!owner_->addresses_)
            return -FI_ENOAV;
        worker_ = &owner_->worker_for(*this);
        use(*worker_, &**owner_->addresses_);
        return 0;
    }

    void stop() override
    {
        // First, since closing reports nothing.
        if (worker_)
            worker_->detach(bindings_);
        if (worker_ && transmits())
            worker_->finish_sending();
        if (worker_ && !transmits()) {
            const ProgressLock::Guest guest{lock()};
            data_path().cancel_receives();
        }
        const std::lock_guard lock{owner_->mutex_};
        (transmits() ? owner_->transmitters_ : owner_->receivers_)[index_] = nullptr;
    }

    const Identity& identity() const override { return owner_->config_.identity; }

    Use<ScalableEndpoint> owner_;
    ContextId index_;
    std::uint8_t dscp_;
    Worker* worker_ = nullptr;
};

ScalableEndpoint::ScalableEndpoint(Domain& domain, const fi_info& info, void* context)
    : Object(FI_CLASS_SEP, context), domain_(domain),
      caps_(attr::granted_caps(info) & ~FI_COLLECTIVE),
      transmit_defaults_(info.tx_attr ? *info.tx_attr : fi_tx_attr{}),
      receive_defaults_(info.rx_attr ? *info.rx_attr : fi_rx_attr{}),
      config_(configure_endpoint(info, domain.address_format(), domain.auth_key())),
      transmitters_(context_count(info, &fi_ep_attr::tx_ctx_cnt)),
      receivers_(context_count(info, &fi_ep_attr::rx_ctx_cnt))
{
    static constinit auto endpoint_ops = ops_with<fi_ops_ep>([](fi_ops_ep& table) {
        table.getopt = method<&ScalableEndpoint::get_option>;
        table.setopt = method<&ScalableEndpoint::set_option>;
        table.tx_ctx = method<&ScalableEndpoint::open_transmit_context>;
        table.rx_ctx = method<&ScalableEndpoint::open_receive_context>;
    });
    static constinit auto naming_ops = ops_with<fi_ops_cm>([](fi_ops_cm& table) {
        table.getname = method<&ScalableEndpoint::get_name>;
        table.setname = method<&ScalableEndpoint::set_name>;
    });
    ops = &endpoint_ops;
    cm = &naming_ops;
    refuse_calls(msg);
    refuse_calls(tagged);
    refuse_calls(rma);
    install_atomic_queries(*this);
    refuse_calls(collective);
}

int ScalableEndpoint::open(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context)
{
    if (!info || !endpoint)
        return -FI_EINVAL;
    attr::require(*info, "a scalable endpoint");
    if (attr::kind_of(*info).type != EndpointType::reliable)
        throw Error(FI_ENOSYS, "a scalable endpoint needs the type FI_EP_RDM");
    *endpoint = new ScalableEndpoint{Domain::of(domain), *info, context};
    return 0;
}

int ScalableEndpoint::bind(struct fid& other, std::uint64_t)
{
    const std::lock_guard lock{mutex_};
    if (!AddressVector::is_one(&other))
        return EventQueue::bind_once(other, events_);
    AddressVector& addresses = AddressVector::of(&other);
    if (&addresses.domain() != &*domain_)
        return -FI_EDOMAIN;
    if (!addresses_)
        addresses_.emplace(addresses);
    return &**addresses_ == &addresses ? 0 : -FI_EINVAL;
}

// ---- Contexts

int ScalableEndpoint::open_context(int index, const fi_tx_attr* transmit, const fi_rx_attr* receive,
                                   fid_ep** handle, void* context)
{
    attr::require(transmit, receive);
    const std::lock_guard lock{mutex_};
    std::vector<Context*>& contexts = transmit ? transmitters_ : receivers_;
    if (!handle || static_cast<std::size_t>(index) >= contexts.size())
        return -FI_EINVAL;
    if (contexts[index])
        return -FI_EBUSY;
    *handle = contexts[index] =
        new Context{*this, static_cast<ContextId>(index), transmit, receive, context};
    return 0;
}

int ScalableEndpoint::open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** handle,
                                            void* context)
{
    return open_context(index, attributes ? attributes : &transmit_defaults_, nullptr, handle,
                        context);
}

int ScalableEndpoint::open_receive_context(int index, fi_rx_attr* attributes, fid_ep** handle,
                                           void* context)
{
    return open_context(index, nullptr, attributes ? attributes : &receive_defaults_, handle,
                        context);
}

// If one thread drives both contexts of an index anyway, one worker serves them better than two:
// a reply travels on the connection that its request came by.
bool ScalableEndpoint::works_with_receiver(const Context& transmitter) const
{
    if (transmitter.index() >= receivers_.size())
        return false;
    const Context* receiver = receivers_[transmitter.index()];
    const PolledQueue* queue = receiver ? receiver->bindings().receive : nullptr;
    return domain_->has_one_lock() ||
           (queue ? queue == transmitter.bindings().transmit : !(caps_ & FI_RECV));
}

Worker& ScalableEndpoint::worker_for(const Context& context)
{
    const bool stands_alone = context.transmits() && !works_with_receiver(context);
    const ContextId id = context.index() | (stands_alone ? transmits_only : 0);
    if (!listener_) {
        options_.apply_to(config_);
        listener_.emplace(config_, *forwarding_, receivers_.size());
    }

    std::unique_ptr<Worker>& worker = workers_[id];
    if (worker) {
        if (context.transmits())
            worker->set_dscp(context.dscp());
        worker->attach(context.bindings());
        return *worker;
    }
    EndpointConfig config = config_;
    config.identity = config_.identity.as_context(id);
    config.counters =
        std::make_shared<PublishedCounters>(static_cast<std::uint64_t>(config_.identity.id()), id);
    config.settings.dscp = context.dscp();
    const std::uint64_t caps = stands_alone ? context.caps() : caps_;
    worker = std::make_unique<Worker>(
        Worker::Plan{*domain_, std::move(config), caps, (*addresses_)->for_workers()},
        context.bindings());
    worker->accept_from(forwarding_, id);
    return *worker;
}

// ---- The other calls

int ScalableEndpoint::get_name(void* name, std::size_t* size) const
{
    return config_.format.copy_out(config_.identity.name(), name, size);
}

int ScalableEndpoint::set_name(void* name, std::size_t size)
{
    const std::lock_guard lock{mutex_};
    return listener_ ? -FI_EOPBADSTATE : rename_endpoint(config_, name, size);
}

int ScalableEndpoint::get_option(int level, int option, void* value, std::size_t* size) const
{
    const std::lock_guard lock{mutex_};
    return options_.get(level, option, value, size, domain_->devices());
}

// For the contexts that are opened afterwards.
int ScalableEndpoint::set_option(int level, int option, const void* value, std::size_t size)
{
    const std::lock_guard lock{mutex_};
    return options_.set(level, option, value, size, listener_ ? nullptr : &config_,
                        domain_->devices());
}

} // namespace weft
