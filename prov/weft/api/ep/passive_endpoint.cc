#include "api/ep/passive_endpoint.h"

#include "api/attributes.h"
#include "api/ep/configure.h"
#include "api/ep/options.h"

#include <rdma/fi_cm.h>

namespace weft {

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context)
    : Object(FI_CLASS_PEP, context), fabric_(fabric), info_(copy_of(info)),
      config_(configure_endpoint(info, AddressFormat::require(info),
                                 attr::auth_key_in(info.domain_attr)))
{
    static constinit auto endpoint_ops = ops_with<fi_ops_ep>([](fi_ops_ep& table) {
        table.getopt = entry<get_option>;
        table.setopt = ErrorStub<-FI_ENOPROTOOPT>{};
    });
    static constinit auto connection_ops = ops_with<fi_ops_cm>([](fi_ops_cm& table) {
        table.getname = entry<get_name>;
        table.setname = entry<set_name>;
        table.listen = entry<listen>;
        table.reject = entry<reject>;
    });
    ops = &endpoint_ops;
    cm = &connection_ops;
}

int PassiveEndpoint::open(fid_fabric* fabric, fi_info* info, fid_pep** endpoint, void* context)
{
    if (!info || !endpoint)
        return -FI_EINVAL;
    attr::require(*info, "a passive endpoint");
    if (attr::kind_of(*info).type != EndpointType::connected)
        throw Error(FI_EINVAL, "a passive endpoint needs the type FI_EP_MSG");
    *endpoint = new PassiveEndpoint{Fabric::of(fabric), *info, context};
    return 0;
}

PassiveEndpoint* PassiveEndpoint::find(fid_t handle)
{
    return KnownHandle::exists(handle, FI_CLASS_PEP) ? &of(handle) : nullptr;
}

PassiveEndpoint::Info PassiveEndpoint::copy_of(const fi_info& info)
{
    Info copy{fi_dupinfo(&info), fi_freeinfo};
    if (!copy)
        throw std::bad_alloc{};
    return copy;
}

int PassiveEndpoint::bind(struct fid& other, std::uint64_t)
{
    return EventQueue::bind_once(other, events_);
}

int PassiveEndpoint::control(int command, void* argument)
{
    if (command != FI_BACKLOG)
        return -FI_ENOSYS;
    if (!argument || *static_cast<int*>(argument) < 0)
        return -FI_EINVAL;
    *backlog_ = std::max(*static_cast<int*>(argument), 1);
    return 0;
}

void PassiveEndpoint::prepare_to_close()
{
    listener_.reset();
    if (events_)
        (*events_)->forget(&fid);
}

const Identity& PassiveEndpoint::give_away_identity()
{
    if (listener_ || std::exchange(is_given_away_, true))
        throw Error(FI_EOPBADSTATE, "that passive endpoint's address is in use");
    return config_.identity;
}

int PassiveEndpoint::get_name(fid_t fid, void* name, std::size_t* size)
{
    const EndpointConfig& config = of(fid).config_;
    return config.format.copy_out(config.identity.name(), name, size);
}

int PassiveEndpoint::set_name(fid_t fid, void* name, std::size_t size)
{
    PassiveEndpoint& self = of(fid);
    return self.listener_ || self.is_given_away_ ? -FI_EOPBADSTATE
                                                 : rename_endpoint(self.config_, name, size);
}

int PassiveEndpoint::get_option(fid_t, int level, int option, void* value, std::size_t* size)
{
    return give_option(
        level, option == FI_OPT_CM_DATA_SIZE ? std::optional{PrivateData::longest} : std::nullopt,
        value, size);
}

int PassiveEndpoint::listen(fid_pep* endpoint)
{
    PassiveEndpoint& self = of(endpoint);
    if (!self.events_)
        return -FI_ENOEQ;
    if (self.listener_ || self.is_given_away_)
        return -FI_EOPBADSTATE;
    self.listener_.emplace(
        self.config_, *self.forwarding_,
        Listener::Listening{
            [&self] { return self.backlog_.use_count() <= *self.backlog_; },
            [&self](IncomingConnection incoming) { self.on_request(std::move(incoming)); }});
    return 0;
}

void PassiveEndpoint::on_request(IncomingConnection incoming)
{
    Info info = copy_of(*info_);
    info->addr_format = config_.format.code();
    config_.format.put(config_.identity.name(), info->src_addr, info->src_addrlen);
    config_.format.put(name_of_sender(*incoming.hello), info->dest_addr, info->dest_addrlen);
    auto request = std::make_unique<ConnectionRequest>(*fabric_, config_.identity, forwarding_,
                                                       backlog_, std::move(incoming));
    info->handle = &request->fid;
    const PrivateData private_data = request->incoming().proof->private_data;
    (*events_)->post_connection(FI_CONNREQ, &fid, private_data.data(), info.get(),
                                [unread = info.get()] {
                                    ConnectionRequest::claim(unread->handle);
                                    fi_freeinfo(unread);
                                });
    // Both are the application's now.
    std::ignore = info.release();
    std::ignore = request.release();
}

int PassiveEndpoint::reject(fid_pep*, fid_t handle, const void* data, std::size_t size)
{
    const PrivateData private_data = private_data_of(data, size);
    const std::unique_ptr<ConnectionRequest> request = ConnectionRequest::claim(handle);
    if (!request)
        throw Error(FI_EINVAL, "that is no connection request, or it has been used");
    request->reject(private_data);
    return 0;
}

} // namespace weft
