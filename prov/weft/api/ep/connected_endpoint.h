// An FI_EP_MSG endpoint: an ordinary one with a single peer, that it calls or is called by.
#pragma once

#include "api/ep/connection_request.h"
#include "api/ep/ordinary_endpoint.h"

namespace weft {

class ConnectedEndpoint final : public OrdinaryEndpoint, private Session::Events {
public:
    static ConnectedEndpoint* open(Domain& domain, const fi_info& info, void* context);

private:
    void on_connected(Bytes data) override { events()->post_connection(FI_CONNECTED, &fid, data); }
    void on_shutdown() override { events()->post_connection(FI_SHUTDOWN, &fid); }
    void on_failed(int error, const std::string& cause, Bytes data) override
    {
        events()->fail({&fid, fid.context, 0}, error, cause, data);
    }

    ConnectedEndpoint(Domain& domain, const fi_info& info, void* context,
                      const Identity* inherited);

    static ConnectedEndpoint& behind(fid_ep* handle)
    {
        return static_cast<ConnectedEndpoint&>(of(handle).principal());
    }

    int start() override;
    void stop() override;
    std::optional<std::size_t> option(int which) const override;

    static int connect(fid_ep* handle, const void* address, const void* data, std::size_t size);
    static int accept(fid_ep* handle, const void* data, std::size_t size);
    static int shut_down(fid_ep* handle, std::uint64_t flags);
    static int get_peer(fid_ep* handle, void* name, std::size_t* size);

    PeerConnection& peer() const { return data_path().peer_table().peers().front(); }
    Instant deadline() const { return Clock::now() + config().settings.timeout; }
    // Returns whether it was connected.
    bool end_session();

    std::unique_ptr<ConnectionRequest> request_; // until it is accepted
    std::optional<Session> session_;
};

} // namespace weft
