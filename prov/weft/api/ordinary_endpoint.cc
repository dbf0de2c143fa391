#include "api/ordinary_endpoint.h"

#include "api/membership.h"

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
    : Endpoint(FI_CLASS_EP, domain, offer::granted_caps(info), info.tx_attr, info.rx_attr, context),
      wants_shared_receive_(info.ep_attr && info.ep_attr->rx_ctx_cnt == FI_SHARED_CONTEXT),
      site_(Site::open(info, domain.address_format(), domain.auth_key(), inherited,
                       offer::kind_of(info).type != EndpointType::connected))
{
    static constinit auto naming_ops = ops_with<fi_ops_cm>([](fi_ops_cm& table) {
        table.getname = entry<get_name>;
        table.setname = entry<set_name>;
        table.join = entry<join>;
    });
    cm = &naming_ops;
}

int OrdinaryEndpoint::bind(struct fid& other, std::uint64_t flags)
{
    if (is_enabled())
        return -FI_EOPBADSTATE;
    if (AddressVector::is_one(&other))
        return bind_once(AddressVector::of(&other), domain(), addresses_);
    if (SharedTransmitContext::is_one(&other))
        return bind_once(SharedTransmitContext::of(&other), domain(), shared_transmit_);
    if (SharedReceiveContext* shared = SharedReceiveContext::find(other))
        return bind_once(*shared, domain(), shared_receive_);
    return Endpoint::bind(other, flags);
}

const Identity& OrdinaryEndpoint::identity() const
{
    return site_ ? site_->identity : station_->identity();
}

int OrdinaryEndpoint::set_name(fid_t fid, void* name, std::size_t size)
{
    auto& self = static_cast<OrdinaryEndpoint&>(of(fid).principal());
    return self.is_enabled() ? -FI_EOPBADSTATE
                             : self.site_->rename(name, size, self.is_connectionless());
}

int OrdinaryEndpoint::join(fid_ep* handle, const void* address, std::uint64_t flags, fid_mc** group,
                           void* context)
{
    auto& self = static_cast<OrdinaryEndpoint&>(of(handle).principal());
    if (!(flags & FI_COLLECTIVE))
        throw Error(FI_ENOSYS, "weft has no multicast groups but those for collectives");
    if (flags & ~(FI_COLLECTIVE | FI_SEND | FI_RECV))
        return -FI_EBADFLAGS;
    if (!address || !group)
        return -FI_EINVAL;
    if (!(self.caps() & FI_COLLECTIVE))
        throw Error(FI_EOPNOTSUPP, "the endpoint lacks the capability FI_COLLECTIVE");
    if (!self.is_enabled())
        return -FI_EOPBADSTATE;
    if (!self.events())
        return -FI_ENOEQ;
    return Membership::join(self, self.identity(), **self.addresses_, *self.events(),
                            *static_cast<const fi_collective_addr*>(address), group, context);
}

int OrdinaryEndpoint::start()
{
    return addresses_ ? start_station(nullptr) : -FI_ENOAV;
}

int OrdinaryEndpoint::start_station(Session* session)
{
    if (wants_shared_receive_ && (caps() & FI_RECV) && !shared_receive_)
        throw Error(FI_EOPBADSTATE,
                    "rx_ctx_cnt is FI_SHARED_CONTEXT, and no such context is bound");
    AddressVector* addresses = session ? nullptr : &**addresses_;
    Station::Plan plan{.domain = domain(),
                       .site = *site_,
                       .caps = caps(),
                       .addresses = addresses,
                       .session = session};
    if (shared_receive_) {
        plan.shared_receives = &(*shared_receive_)->receives();
        plan.receive_flags = receive_.forced_flags | receive_.message_flags;
    }
    if (shared_transmit_ && !shared_receive_ && !session &&
        SharedTransmitContext::can_share_station(caps()))
        join_shared_station(std::move(plan));
    else
        station_ = std::make_shared<Station>(std::move(plan), bindings_);
    if (shared_receive_)
        path_.caps &= ~FI_RECV;
    use(*station_, addresses);
    return 0;
}

void OrdinaryEndpoint::join_shared_station(Station::Plan plan)
{
    if (!ticket_tallies_)
        ticket_tallies_ = std::make_shared<Tallies>(std::exchange(bindings_.tallies, {}));
    bindings_.receive = nullptr;
    station_ = (*shared_transmit_)->join(std::move(plan), bindings_);
    site_.reset();
    path_.access_flags = op_flag::ticketed;
}

std::unique_ptr<Ticket> OrdinaryEndpoint::ticket_for(const AccessRequest& request) const
{
    Tally* tally = (*ticket_tallies_)[request.flags & offer::local_access];
    return std::make_unique<Ticket>(Ticket{request.context, {ticket_tallies_, tally}});
}

// A shared station has nothing but accesses, each with a ticket.
bool OrdinaryEndpoint::has_tickets_at(const Peer& peer) const
{
    bool has_any = false;
    const auto look_at = [&](const void* context) {
        const std::shared_ptr<Tally>& tally = static_cast<const Ticket*>(context)->tally;
        has_any |= !tally.owner_before(ticket_tallies_) && !ticket_tallies_.owner_before(tally);
    };
    for (const List<Access>* accesses : {&peer.updates, &peer.fetches})
        accesses->for_each([&](const Access& access) { look_at(access.context); });
    for (const List<Postponed>* line : {&peer.held_back, &peer.direct}) {
        line->for_each([&](const Postponed& waiting) {
            look_at(std::get<AccessRequest>(waiting.request()).context);
        });
    }
    return has_any;
}

void OrdinaryEndpoint::stop()
{
    if (station_ && ticket_tallies_) {
        station_->finish_sending([this](const Peer& peer) { return has_tickets_at(peer); });
        station_->detach(bindings_);
    }
    station_.reset();
}

} // namespace weft
