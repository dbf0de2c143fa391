#include "api/ep/connected_endpoint.h"

#include "api/ep/passive_endpoint.h"

namespace weft {
namespace {

class ConnectedEndpoint final : public OrdinaryEndpoint, private MsgSession::Events {
public:
    // It takes the request, which may be null, unless it throws.
    ConnectedEndpoint(Domain& domain, const fi_info& info, void* context, const Identity* inherited,
                      std::unique_ptr<ConnectionRequest>& request)
        : OrdinaryEndpoint(domain, info, context, inherited), request_(std::move(request))
    {
        static constinit auto connection_ops = ops_with<fi_ops_cm>([](fi_ops_cm& table) {
            table.getname = method<&ConnectedEndpoint::get_name>;
            table.setname = method<&ConnectedEndpoint::set_name>;
            table.getpeer = method<&ConnectedEndpoint::get_peer>;
            table.connect = method<&ConnectedEndpoint::connect>;
            table.accept = method<&ConnectedEndpoint::accept>;
            table.shutdown = method<&ConnectedEndpoint::shut_down>;
        });
        cm = &connection_ops;
        path_.target_mask = path_.undirected = 0;
        path_.any_source = FI_ADDR_UNSPEC;
    }

    static ConnectedEndpoint& of(fid_ep* handle)
    {
        return static_cast<ConnectedEndpoint&>(OrdinaryEndpoint::of(handle));
    }

private:
    void on_connected(Bytes data) override { events()->post_connection(FI_CONNECTED, &fid, data); }
    void on_shutdown() override { events()->post_connection(FI_SHUTDOWN, &fid); }
    void on_failed(int error, const std::string& cause, Bytes data) override
    {
        events()->fail({&fid, fid.context, 0}, error, cause, data);
    }

    int start() override
    {
        if (!events())
            return -FI_ENOEQ;
        return start_worker(&session_.emplace(static_cast<MsgSession::Events&>(*this)));
    }

    void stop() override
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

    int connect(const void* address, const void* data, std::size_t size)
    {
        const PrivateData private_data = private_data_of(data, size);
        const std::optional<Name> listener =
            address ? config().format.decode(address) : std::nullopt;
        if (!listener || !listener->is_reachable())
            throw Error(FI_EINVAL, "that is no address to connect to in the domain's format");
        if (request_)
            return -FI_EOPBADSTATE;
        if (const int error = enable())
            return error;
        const ProgressLock::Guest guest{lock()};
        if (!session_->is_new())
            return session_->is_connected() ? -FI_EISCONN : -FI_EOPBADSTATE;
        data_path().peer_table().name_sole(*listener);
        data_path().request_connection(peer());
        session_->connect(*listener, private_data, deadline());
        return 0;
    }

    int accept(const void* data, std::size_t size)
    {
        const PrivateData private_data = private_data_of(data, size);
        if (!request_)
            return -FI_EOPBADSTATE;
        if (const int error = enable())
            return error;
        const std::unique_ptr<ConnectionRequest> request = std::move(request_);
        const Greeting hello = *request->incoming().hello;
        const bool is_there = !has_hung_up(request->incoming().socket.get());
        if (is_there)
            worker().accept_from(request->forwarding(), static_cast<Forwarding::Key>(hello.sender));
        const ProgressLock::Guest guest{lock()};
        data_path().peer_table().name_sole(name_of_sender(hello));
        session_->accept(hello, private_data, deadline());
        if (is_there)
            data_path().connection_manager().take_over(request->take_incoming());
        else
            data_path().declare_dead(peer(), FI_ECONNABORTED, "it has given up its request");
        return 0;
    }

    int shut_down(std::uint64_t flags)
    {
        if (flags != 0)
            return -FI_EBADFLAGS;
        if (!is_enabled())
            return -FI_ENOTCONN;
        request_.reset();
        domain().triggers().drop_started_by(static_cast<Endpoint*>(this));
        const bool was_connected = end_session();
        worker().finish_sending();
        worker().hang_up();
        if (was_connected)
            events()->post_connection(FI_SHUTDOWN, &fid);
        start_triggered();
        return 0;
    }

    int get_peer(void* name, std::size_t* size) const
    {
        if (!is_enabled())
            return -FI_ENOTCONN;
        const ProgressLock::Guest guest{lock()};
        const std::optional<Name>& peer = session_->peers_name();
        return peer ? config().format.copy_out(*peer, name, size) : -FI_ENOTCONN;
    }

    PeerConnection& peer() const { return data_path().peer_table().peers().front(); }
    Instant deadline() const { return Clock::now() + config().settings.timeout; }

    // Returns whether it was connected.
    bool end_session()
    {
        const ProgressLock::Guest guest{lock()};
        const bool was_connected = session_->is_connected();
        session_->fall_silent();
        data_path().peer_table().drop_route(0);
        if (peer().state == PeerState::unconnected) {
            data_path().engine().receiver().cancel_all();
            data_path().declare_dead(peer(), FI_ECANCELED, "the connection was called off");
            // The listener must be able to tell at once.
            data_path().connection_manager().cancel_connect(peer());
        }
        return was_connected;
    }

    std::unique_ptr<ConnectionRequest> request_; // until it is accepted
    std::optional<MsgSession> session_;
};

} // namespace

fid_ep* open_connected_endpoint(Domain& domain, const fi_info& info, void* context)
{
    std::unique_ptr<ConnectionRequest> request;
    const Identity* inherited = info.handle ? take_passive_address(info.handle) : nullptr;
    if (inherited || !info.handle)
        return new ConnectedEndpoint{domain, info, context, inherited, request};
    if (!(request = ConnectionRequest::claim(info.handle)))
        throw Error(FI_EINVAL, "the fi_info's handle is closed, or has been used");
    try {
        return new ConnectedEndpoint{domain, info, context, &request->listener(), request};
    } catch (...) {
        ConnectionRequest::give_back(std::move(request));
        throw;
    }
}

} // namespace weft
