#include "api/ep/connected_endpoint.h"

#include "api/ep/passive_endpoint.h"

namespace weft {

ConnectedEndpoint::ConnectedEndpoint(Domain& domain, const fi_info& info, void* context,
                                     const Identity* inherited)
    : OrdinaryEndpoint(domain, info, context, inherited)
{
    static constinit auto connection_ops = ops_with<fi_ops_cm>([](fi_ops_cm& table) {
        table.getname = entry<get_name>;
        table.setname = entry<set_name>;
        table.getpeer = entry<get_peer>;
        table.connect = entry<connect>;
        table.accept = entry<accept>;
        table.shutdown = entry<shut_down>;
    });
    cm = &connection_ops;
    path_.target_mask = path_.undirected = 0;
    path_.any_source = FI_ADDR_UNSPEC;
}

ConnectedEndpoint* ConnectedEndpoint::open(Domain& domain, const fi_info& info, void* context)
{
    if (!info.handle)
        return new ConnectedEndpoint{domain, info, context, nullptr};
    if (PassiveEndpoint* passive = PassiveEndpoint::find(info.handle))
        return new ConnectedEndpoint{domain, info, context, &passive->give_away_identity()};
    std::unique_ptr<ConnectionRequest> request = ConnectionRequest::claim(info.handle);
    if (!request)
        throw Error(FI_EINVAL, "the fi_info's handle is closed, or has been used");
    try {
        auto* endpoint = new ConnectedEndpoint{domain, info, context, &request->listener()};
        endpoint->request_ = std::move(request);
        return endpoint;
    } catch (...) {
        ConnectionRequest::give_back(std::move(request));
        throw;
    }
}

int ConnectedEndpoint::start()
{
    if (!events())
        return -FI_ENOEQ;
    return start_worker(&session_.emplace(static_cast<Session::Events&>(*this)));
}

std::optional<std::size_t> ConnectedEndpoint::option(int which) const
{
    return which == FI_OPT_CM_DATA_SIZE ? PrivateData::longest : Endpoint::option(which);
}

int ConnectedEndpoint::connect(fid_ep* handle, const void* address, const void* data,
                               std::size_t size)
{
    ConnectedEndpoint& self = behind(handle);
    const PrivateData private_data = private_data_of(data, size);
    const std::optional<Name> listener =
        address ? self.config().format.decode(address) : std::nullopt;
    if (!listener || !listener->is_reachable())
        throw Error(FI_EINVAL, "that is no address to connect to in the domain's format");
    if (self.request_)
        return -FI_EOPBADSTATE;
    if (const int error = self.enable())
        return error;
    const ProgressLock::Guest guest{self.lock()};
    if (!self.session_->is_new())
        return self.session_->is_connected() ? -FI_EISCONN : -FI_EOPBADSTATE;
    self.data_path().peer_table().name_sole(*listener);
    self.data_path().want(self.peer());
    self.session_->connect(*listener, private_data, self.deadline());
    return 0;
}

int ConnectedEndpoint::accept(fid_ep* handle, const void* data, std::size_t size)
{
    ConnectedEndpoint& self = behind(handle);
    const PrivateData private_data = private_data_of(data, size);
    if (!self.request_)
        return -FI_EOPBADSTATE;
    if (const int error = self.enable())
        return error;
    const std::unique_ptr<ConnectionRequest> request = std::move(self.request_);
    const Greeting hello = *request->incoming().hello;
    const bool is_there = !has_hung_up(request->incoming().socket.get());
    if (is_there)
        self.worker().accept_from(request->forwarding(),
                                  static_cast<Forwarding::Key>(hello.sender));
    const ProgressLock::Guest guest{self.lock()};
    self.data_path().peer_table().name_sole(name_of_sender(hello));
    self.session_->accept(hello, private_data, self.deadline());
    if (is_there)
        self.data_path().connection_manager().take_over(request->take_incoming());
    else
        self.data_path().declare_dead(self.peer(), FI_ECONNABORTED, "it has given up its request");
    return 0;
}

bool ConnectedEndpoint::end_session()
{
    const ProgressLock::Guest guest{lock()};
    const bool was_connected = session_->is_connected();
    session_->fall_silent();
    data_path().peer_table().drop_route(0);
    if (peer().state == PeerState::unconnected) {
        data_path().engine().receiver().cancel_all();
        data_path().declare_dead(peer(), FI_ECANCELED, "the connection was called off");
        data_path().connection_manager().cancel_connect(
            peer()); // The listener must be able to tell at once.
    }
    return was_connected;
}

int ConnectedEndpoint::shut_down(fid_ep* handle, std::uint64_t flags)
{
    ConnectedEndpoint& self = behind(handle);
    if (flags != 0)
        return -FI_EBADFLAGS;
    if (!self.is_enabled())
        return -FI_ENOTCONN;
    self.request_.reset();
    self.domain().triggers().drop_started_by(static_cast<Endpoint*>(&self));
    const bool was_connected = self.end_session();
    self.worker().finish_sending();
    self.worker().hang_up();
    if (was_connected)
        self.events()->post_connection(FI_SHUTDOWN, &self.fid);
    self.start_triggered();
    return 0;
}

void ConnectedEndpoint::stop()
{
    if (!is_enabled())
        return;
    {
        // Closing reports nothing.
        const ProgressLock::Guest guest{lock()};
        if (peer().state == PeerState::unconnected)
            data_path().engine().report_to(nullptr, nullptr);
    }
    end_session();
    OrdinaryEndpoint::stop();
    events()->forget(&fid);
}

int ConnectedEndpoint::get_peer(fid_ep* handle, void* name, std::size_t* size)
{
    const ConnectedEndpoint& self = behind(handle);
    if (!self.is_enabled())
        return -FI_ENOTCONN;
    const ProgressLock::Guest guest{self.lock()};
    const std::optional<Name>& peer = self.session_->peers_name();
    return peer ? self.config().format.copy_out(*peer, name, size) : -FI_ENOTCONN;
}

} // namespace weft
