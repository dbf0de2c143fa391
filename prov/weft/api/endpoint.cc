#include "api/endpoint.h"

#include <rdma/fi_cm.h>

#include "api/adapters.h"
#include "api/one_sided.h"
#include "api/provider.h"
#include "api/transfers.h"
#include "api/unoffered_ops.h"
#include "base/log.h"

namespace weft {
namespace {

Settings settings_for(const Domain& domain, const fi_info& info)
{
    Settings settings = current_settings();
    for (const std::string& key : {domain.auth_key(), offer::auth_key_in(info.ep_attr)}) {
        if (!key.empty())
            settings.job_key = key;
    }
    if (info.tx_attr && info.tx_attr->tclass != FI_TC_UNSPEC)
        settings.dscp = offer::dscp_of(info.tx_attr->tclass);
    else if (info.domain_attr)
        settings.dscp = offer::dscp_of(info.domain_attr->tclass);
    return settings;
}

} // namespace

Endpoint::Endpoint(Domain& domain, const fi_info& info, const Name& place, void* context)
    : Object(FI_CLASS_EP, context), domain_(domain), caps_(offer::granted_caps(info)),
      settings_(settings_for(domain, info)), adapters_(adapters_for(settings_)),
      identity_(settings_, place, domain.address_format().family()),
      counters_(static_cast<std::uint64_t>(identity_.id()))
{
    static constinit fi_ops_ep endpoint_ops{.size = sizeof(fi_ops_ep),
                                            .cancel = fast_entry<cancel>,
                                            .getopt = entry<get_option>,
                                            .setopt = entry<set_option>,
                                            .tx_ctx = not_offered,
                                            .rx_ctx = not_offered,
                                            .rx_size_left = not_offered,
                                            .tx_size_left = not_offered};
    static constinit fi_ops_cm naming_ops{.size = sizeof(fi_ops_cm),
                                          .setname = not_offered,
                                          .getname = entry<get_name>,
                                          .getpeer = not_offered,
                                          .connect = not_offered,
                                          .listen = not_offered,
                                          .accept = not_offered,
                                          .reject = not_offered,
                                          .shutdown = not_offered,
                                          .join = not_offered};
    ops = &endpoint_ops;
    cm = &naming_ops;
    msg = &msg_ops_;
    tagged = &tagged_ops_;
    refuse_transfers(*this);
    offer_one_sided(*this);
    refuse_unoffered_ops(*this);

    transmit_.op_flags = info.tx_attr ? info.tx_attr->op_flags : 0;
    receive_.op_flags = info.rx_attr ? info.rx_attr->op_flags : 0;
    any_source_ = caps_ & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
}

Endpoint::~Endpoint() = default;

int Endpoint::open(fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context)
{
    if (!info || !endpoint)
        return -FI_EINVAL;
    if (const auto unmet = offer::find_unmet(*info))
        throw Error(FI_EINVAL, "cannot open an endpoint with this ", *unmet);

    const AddressFormat format = Domain::of(domain).address_format();
    std::optional<Name> place = Name{.host = {}};
    if (info->src_addr)
        place = info->src_addrlen >= format.size() ? format.decode(info->src_addr) : std::nullopt;
    if (!place)
        throw Error(FI_EINVAL, "src_addr is not an address in the domain's format");

    try {
        *endpoint = new Endpoint{Domain::of(domain), *info, *place, context};
        return 0;
    } catch (const Error& error) {
        // These come from the settings or the host, so they are the user's to mend.
        log::notice(error.what());
        return -error.code();
    }
}

int Endpoint::bind(struct fid& other, std::uint64_t flags)
{
    if (transport_)
        return -FI_EOPBADSTATE;
    if (CompletionQueue::is_one(&other))
        return bind_queue(CompletionQueue::of(&other), flags);
    if (EventCounter::is_one(&other))
        return bind_counter(EventCounter::of(&other), flags);

    if (AddressVector::is_one(&other) && !addresses_) {
        if (&AddressVector::of(&other).domain() != &*domain_)
            return -FI_EDOMAIN;
        addresses_.emplace(AddressVector::of(&other));
        return 0;
    }
    if (EventQueue::is_one(&other) && !events_) {
        events_.emplace(EventQueue::of(&other));
        return 0;
    }
    return -FI_EINVAL;
}

int Endpoint::bind_queue(CompletionQueue& queue, std::uint64_t flags)
{
    constexpr std::uint64_t directions = FI_TRANSMIT | FI_RECV;
    if (&queue.domain() != &*domain_)
        return -FI_EDOMAIN;
    if (!(flags & directions) || (flags & ~(directions | FI_SELECTIVE_COMPLETION)))
        return -FI_EBADFLAGS;
    if (((flags & FI_TRANSMIT) && transmit_.queue) || ((flags & FI_RECV) && receive_.queue))
        return -FI_EINVAL;

    for (auto [flag, direction] : {std::pair{FI_TRANSMIT, &transmit_}, {FI_RECV, &receive_}}) {
        if (flags & flag) {
            direction->queue.emplace(queue);
            direction->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
        }
    }
    return 0;
}

int Endpoint::bind_counter(EventCounter& counter, std::uint64_t flags)
{
    if (&counter.domain() != &*domain_)
        return -FI_EDOMAIN;
    if (flags == 0 || (flags & ~Tallies::kinds))
        return -FI_EBADFLAGS;
    Tallies tallies = tallies_;
    for (std::uint64_t kinds = flags; kinds != 0; kinds &= kinds - 1) {
        if (std::exchange(tallies[kinds], counter.tally().get()))
            return -FI_EINVAL;
    }
    if (!is_bound_to(counter))
        event_counters_.emplace_back(counter);
    tallies_ = tallies;
    transmit_.message_flags |= flags & FI_SEND ? op_flag::tallied : 0;
    access_flags_ |= flags & offer::local_access ? op_flag::tallied : 0;
    receive_.message_flags |= flags & FI_RECV ? op_flag::tallied : 0;
    return 0;
}

bool Endpoint::is_bound_to(const EventCounter& counter) const
{
    return std::any_of(event_counters_.begin(), event_counters_.end(),
                       [&](const Use<EventCounter>& bound) { return &*bound == &counter; });
}

int Endpoint::control(int command, void* argument)
{
    switch (command) {
    case FI_ENABLE:
        return enable();
    case FI_GETOPSFLAG:
    case FI_SETOPSFLAG:
        return argument ? access_op_flags(command, *static_cast<std::uint64_t*>(argument))
                        : -FI_EINVAL;
    default:
        return -FI_ENOSYS;
    }
}

int Endpoint::access_op_flags(int command, std::uint64_t& flags)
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
    if (wanted & ~(is_transmit ? offer::tx_op_flags : offer::rx_op_flags))
        return -FI_EBADFLAGS;
    direction.op_flags = wanted;
    return 0;
}

template <class Visit>
void Endpoint::for_each_queue(Visit visit)
{
    for (Direction* direction : {&transmit_, &receive_}) {
        if (direction->queue)
            visit(**direction->queue);
    }
}

int Endpoint::enable()
{
    if (transport_)
        return 0;
    if (((caps_ & (FI_SEND | offer::local_access)) && !transmit_.queue) ||
        ((caps_ & FI_RECV) && !receive_.queue))
        return -FI_ENOCQ;
    if (!addresses_)
        return -FI_ENOAV;
    try {
        start();
    } catch (...) {
        stop();
        connector_.reset();
        transport_.reset();
        throw;
    }
    offer_transfers(*this);
    return 0;
}

// An endpoint, its queues and its counters are one unit of progress. Under FI_THREAD_COMPLETION two
// threads may drive two queues, or a queue and a counter, so the lock has to be ready for that.
void Endpoint::join_queues()
{
    if (!transmit_.queue && !receive_.queue) {
        lock_ = domain_->has_one_lock() ? domain_->lock_for_new_queue()
                                        : std::make_shared<ProgressLock>(Callers::concurrent);
        return;
    }
    CompletionQueue* first = transmit_.queue ? &**transmit_.queue : &**receive_.queue;
    CompletionQueue* second = receive_.queue ? &**receive_.queue : first;
    const bool has_two_locks = first->lock() != second->lock();
    if (has_two_locks || (!domain_->has_one_lock() && !event_counters_.empty())) {
        if (!first->is_in_use())
            std::swap(first, second);
        if (!first->is_in_use())
            first->move_to(std::make_shared<ProgressLock>(Callers::concurrent));
        if (first->lock()->callers() == Callers::serialized && !has_two_locks)
            ProgressLock::unite(std::make_shared<ProgressLock>(Callers::concurrent), first->lock());
        else if (!second->is_in_use() && first->lock()->callers() == Callers::concurrent)
            second->move_to(first->lock());
        else
            ProgressLock::unite(first->lock(), second->lock());
    }
    lock_ = first->lock();
}

void Endpoint::start()
{
    join_queues();
    transport_.emplace(settings_, adapters_, identity_, counters_, (*addresses_)->table(),
                       caps_ & FI_SOURCE);
    const auto completions = [](const Direction& direction) {
        return direction.queue ? &(*direction.queue)->completions() : nullptr;
    };
    transport_->engine().report_to(completions(transmit_), completions(receive_), tallies_);
    transport_->engine().target().expose(domain_->regions(), caps_ & offer::remote_access);
    connector_.emplace(*transport_, identity_, settings_);

    (*addresses_)->endpoints().add(*this);
    domain_->endpoints().add(*this);
    for (const Use<EventCounter>& counter : event_counters_)
        counter->add_endpoint(*this);
    caretaker_.emplace(*lock_, *transport_, *connector_, domain_->triggers());
    const ProgressLock::Guest guest{*lock_};
    for_each_queue([&](CompletionQueue& queue) { queue.attach(*this); });
}

// Afterwards only the calling thread can reach the transport.
void Endpoint::stop() noexcept
{
    caretaker_.reset();
    (*addresses_)->endpoints().remove(*this);
    domain_->endpoints().remove(*this);
    for (const Use<EventCounter>& counter : event_counters_)
        counter->endpoints().remove(*this);
    const ProgressLock::Guest guest{*lock_};
    for_each_queue([&](CompletionQueue& queue) { queue.detach(*this); });
}

void Endpoint::prepare_to_close()
{
    if (!transport_)
        return;
    // A goodbye from a child whose fork ran no handlers would end its parent's connections.
    if (getpid() != process_)
        throw Error(FI_EOPBADSTATE, "an endpoint cannot be closed in a forked child");
    domain_->triggers().drop_started_by(*this);
    {
        // While a region that is being closed can still find this endpoint.
        const ProgressLock::Guest guest{*lock_};
        transport_->close_target();
    }
    stop();
    try {
        connector_->close();
    } catch (const std::exception& error) {
        log::notice(concat("close could not deliver what was sent: ", error.what()));
    }
    counters_.log();
}

void Endpoint::on_inserted(fi_addr_t address, const Name& name)
{
    if (!transport_->directory().has_strangers())
        return;
    const ProgressLock::Guest guest{*lock_};
    transport_->directory().on_inserted(address, name.key());
}

void Endpoint::on_removed(fi_addr_t address, const Name& name)
{
    const ProgressLock::Guest guest{*lock_};
    transport_->directory().on_removed(address, name.key());
}

int Endpoint::get_name(fid_t fid, void* name, std::size_t* size)
{
    if (!size)
        return -FI_EINVAL;
    const Endpoint& self = of(fid);
    const std::size_t room = name ? *size : 0;
    *size = self.domain_->address_format().encode(self.identity_.name(),
                                                  {static_cast<std::byte*>(name), room});
    return room < *size ? -FI_ETOOSMALL : 0;
}

int Endpoint::get_option(fid_t fid, int level, int option, void* value, std::size_t* size)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (!value || !size)
        return -FI_EINVAL;
    if (std::exchange(*size, sizeof(std::size_t)) < sizeof(std::size_t))
        return -FI_ETOOSMALL;
    std::memcpy(value, &of(fid).min_multi_recv_, sizeof(std::size_t));
    return 0;
}

int Endpoint::set_option(fid_t fid, int level, int option, const void* value, std::size_t size)
{
    if (level != FI_OPT_ENDPOINT || option != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (!value || size != sizeof(std::size_t))
        return -FI_EINVAL;
    of(fid).min_multi_recv_ = load<std::size_t>(value);
    return 0;
}

ssize_t Endpoint::cancel(fid_t fid, void* context)
{
    Endpoint& self = of(fid);
    if (!self.transport_)
        return -FI_EOPBADSTATE;
    if (!context || ((self.caps_ & FI_TRIGGER) && self.domain_->triggers().cancel(context, self)))
        return 0;
    self.lock_->run([&] { self.transport_->engine().receiver().cancel(context); });
    self.start_triggered();
    return 0;
}

} // namespace weft
