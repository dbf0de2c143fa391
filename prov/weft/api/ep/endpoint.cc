#include "api/ep/endpoint.h"

namespace weft {

// It differs from its endpoint in nothing but its default flags.
class Endpoint::Alias final : public Endpoint {
public:
    explicit Alias(Endpoint& original)
        : Endpoint(original.transfer_ops_, original.fid.fclass, original.domain(), original.caps(),
                   nullptr, nullptr, original.fid.context),
          use_(original.principal())
    {
        principal_ = &original.principal();
        cm = original.cm;
        transmit_ = original.transmit_;
        receive_ = original.receive_;
        const std::lock_guard lock{principal_->aliases_mutex_};
        principal_->aliases_.push_back(this);
        follow_principal();
    }

    ~Alias() override
    {
        const std::lock_guard lock{principal_->aliases_mutex_};
        std::erase(principal_->aliases_, this);
    }

    int bind(struct fid& other, std::uint64_t flags) override
    {
        return principal_->bind(other, flags);
    }

private:
    int start() override { return -FI_EOPBADSTATE; }
    void stop() override {}
    const Identity& identity() const override { return principal_->identity(); }

    Use<Endpoint> use_;
};

Endpoint::Endpoint(const TransferOps& transfer_ops, std::size_t fid_class, Domain& domain,
                   std::uint64_t caps, const fi_tx_attr* transmit, const fi_rx_attr* receive,
                   void* context)
    : Object(fid_class, context), domain_(domain), has_device_memory_(domain.devices() != nullptr),
      transfer_ops_(transfer_ops)
{
    if ((caps & FI_HMEM) && !has_device_memory_)
        throw Error(FI_EINVAL, "an endpoint with FI_HMEM needs a domain that was opened with it");
    static constinit auto endpoint_ops = ops_with<fi_ops_ep>([](fi_ops_ep& table) {
        table.cancel = fast_entry<cancel>;
        table.getopt = method<&Endpoint::get_option>;
        table.setopt = method<&Endpoint::set_option>;
        table.rx_size_left = fast_method<&Endpoint::receives_left>;
        table.tx_size_left = fast_method<&Endpoint::transmits_left>;
    });
    static constinit auto naming_ops =
        ops_with<fi_ops_cm>([](fi_ops_cm& table) { table.getname = method<&Endpoint::get_name>; });
    ops = &endpoint_ops;
    cm = &naming_ops;
    msg = &msg_ops_;
    tagged = &tagged_ops_;
    transfer_ops_.on_open(*this);

    path_.caps = caps;
    path_.any_source = caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
    receive_.message_flags = caps & FI_SOURCE_ERR;
    const auto take = [](Direction& direction, const auto* attributes) {
        direction.op_flags = attributes ? attributes->op_flags : 0;
        if (attributes && attributes->size != 0)
            direction.depth = attributes->size;
    };
    take(transmit_, transmit);
    take(receive_, receive);
}

// ---- Setting up

int Endpoint::bind(struct fid& other, std::uint64_t flags)
{
    if (is_enabled())
        return -FI_EOPBADSTATE;
    if (CompletionQueue::is_one(&other))
        return bind_queue(CompletionQueue::of(&other), flags);
    if (EventCounter::is_one(&other))
        return bind_counter(EventCounter::of(&other), flags, bindings_);
    return EventQueue::bind_once(other, events_);
}

int Endpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags)
{
    constexpr std::uint64_t directions = FI_TRANSMIT | FI_RECV;
    if (&queue.domain() != &*domain_)
        return -FI_EDOMAIN;
    if (!(flags & directions) || (flags & ~(directions | FI_SELECTIVE_COMPLETION)))
        return -FI_EBADFLAGS;
    if (((flags & FI_TRANSMIT) && bindings_.transmit) || ((flags & FI_RECV) && bindings_.receive))
        return -FI_EINVAL;
    queues_.emplace_back(queue);
    const std::uint64_t forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
    if (flags & FI_TRANSMIT) {
        bindings_.transmit = &queue;
        transmit_.forced_flags = forced_flags;
    }
    if (flags & FI_RECV) {
        bindings_.receive = &queue;
        receive_.forced_flags = forced_flags;
    }
    return 0;
}

int Endpoint::bind_counter(EventCounter& counter, std::uint64_t flags, Bindings& user)
{
    if (&counter.domain() != &*domain_)
        return -FI_EDOMAIN;
    if (flags == 0 || (flags & ~CounterSet::kinds))
        return -FI_EBADFLAGS;
    CounterSet counter_set = bindings_.counter_set;
    for (std::uint64_t kinds = flags; kinds != 0; kinds &= kinds - 1) {
        if (std::exchange(counter_set[kinds], counter.value().get()))
            return -FI_EINVAL;
    }
    if (std::ranges::count(user.counters, &counter) == 0) {
        event_counters_.emplace_back(counter);
        user.counters.push_back(&counter);
    }
    bindings_.counter_set = counter_set;
    transmit_.message_flags |= flags & FI_SEND ? op_flag::has_counter : 0;
    path_.rma_flags |= flags & attr::local_access ? op_flag::has_counter : 0;
    receive_.message_flags |= flags & FI_RECV ? op_flag::has_counter : 0;
    return 0;
}

int Endpoint::control(int command, void* argument)
{
    switch (command) {
    case FI_ENABLE:
        return principal_->enable();
    case FI_GETOPSFLAG:
    case FI_SETOPSFLAG:
        return argument ? control_op_flags(command, *static_cast<std::uint64_t*>(argument))
                        : -FI_EINVAL;
    case FI_ALIAS:
        return argument ? open_alias(*static_cast<struct fi_alias*>(argument)) : -FI_EINVAL;
    default:
        return -FI_ENOSYS;
    }
}

int Endpoint::control_op_flags(int command, std::uint64_t& flags)
{
    const bool is_transmit = flags & FI_TRANSMIT;
    if (is_transmit == static_cast<bool>(flags & FI_RECV))
        return -FI_EINVAL;
    Direction& direction = is_transmit ? transmit_ : receive_;
    if (command == FI_GETOPSFLAG) {
        flags = direction.op_flags;
        return 0;
    }
    const std::uint64_t wanted = flags & ~(FI_TRANSMIT | FI_RECV);
    if (wanted & ~(is_transmit ? attr::tx_op_flags : attr::rx_op_flags))
        return -FI_EBADFLAGS;
    direction.op_flags = wanted;
    return 0;
}

int Endpoint::open_alias(const struct fi_alias& alias)
{
    if (!alias.fid)
        return -FI_EINVAL;
    auto made = std::make_unique<Alias>(*this);
    std::uint64_t flags = alias.flags;
    if (const int error = made->control_op_flags(FI_SETOPSFLAG, flags))
        return error;
    *alias.fid = &made.release()->fid;
    return 0;
}

void Endpoint::follow_principal()
{
    const auto follow = [](Direction& own, const Direction& original) {
        own = {own.op_flags, original.forced_flags, original.message_flags, original.depth};
    };
    follow(transmit_, principal_->transmit_);
    follow(receive_, principal_->receive_);
    path_ = principal_->path_;
    msg_ops_ = principal_->msg_ops_;
    tagged_ops_ = principal_->tagged_ops_;
}

int Endpoint::enable()
{
    if (is_enabled())
        return 0;
    if (((caps() & (FI_SEND | FI_COLLECTIVE | attr::local_access)) && !bindings_.transmit) ||
        ((caps() & FI_RECV) && !bindings_.receive))
        return -FI_ENOCQ;
    if (const int error = start())
        return error;
    open_data_path();
    return 0;
}

void Endpoint::use(Worker& worker, const AddressVector* addresses)
{
    path_.lock = &worker.lock();
    path_.data_path = &worker.data_path();
    if (addresses)
        path_.source_mask = AddressCache::index_mask_for(addresses->context_bits());
}

void Endpoint::open_data_path()
{
    transfer_ops_.on_enable(*this);
    const std::lock_guard lock{aliases_mutex_};
    for (Endpoint* alias : aliases_)
        alias->follow_principal();
}

void Endpoint::prepare_to_close()
{
    if (is_enabled())
        domain_->triggers().drop_started_by(this);
    stop();
}

// ---- The other calls

int Endpoint::get_name(void* name, std::size_t* size) const
{
    return domain_->address_format().copy_out(identity().name(), name, size);
}

int Endpoint::get_option(int level, int option, void* value, std::size_t* size) const
{
    return principal_->options_.get(level, option, value, size, has_device_memory_);
}

int Endpoint::set_option(int level, int option, const void* value, std::size_t size)
{
    return principal_->options_.set(level, option, value, size, principal_->unsettled_config(),
                                    has_device_memory_);
}

Receiver& Endpoint::receiver() const
{
    return shared_receives() ? shared_receives()->receiver() : data_path().engine().receiver();
}

ssize_t Endpoint::cancel(fid_t fid, void* context)
{
    Endpoint& self = of(fid).principal();
    if (!self.is_enabled())
        return -FI_EOPBADSTATE;
    if (!context || ((self.caps() & FI_TRIGGER) &&
                     self.domain_->triggers().cancel(context, &self, self.data_path())))
        return 0;
    self.lock().run([&] { self.receiver().cancel(context); });
    self.start_triggered();
    return 0;
}

ssize_t Endpoint::transmits_left() const
{
    if (!is_enabled())
        return -FI_EOPBADSTATE;
    if (!(caps() & (FI_SEND | attr::local_access)))
        return -FI_EOPNOTSUPP;
    return static_cast<ssize_t>(lock().run(
        [&] { return data_path().engine().dispatcher().promise_room(transmit_.depth); }));
}

ssize_t Endpoint::receives_left() const
{
    if (!is_enabled())
        return -FI_EOPBADSTATE;
    if (!(caps() & FI_RECV))
        return -FI_EOPNOTSUPP;
    const std::size_t posted = lock().run([&] { return receiver().receive_count(); });
    return static_cast<ssize_t>(receive_.depth - std::min(posted, receive_.depth));
}

} // namespace weft
