// An address at which connections are asked for.
#pragma once

#include "api/cq/event_queue.h"
#include "api/ep/connection_request.h"
#include "cm/listener.h"

namespace weft {

class PassiveEndpoint : public Object<PassiveEndpoint, fid_pep> {
public:
    static int open(fid_fabric* fabric, fi_info* info, fid_pep** endpoint, void* context);
    // Null unless the handle is one that is open.
    static PassiveEndpoint* find(fid_t handle);

    int bind(struct fid& other, std::uint64_t flags);
    int control(int command, void* argument);
    void prepare_to_close();

    // For an active endpoint that takes over its address. It cannot listen afterwards.
    const Identity& give_away_identity();

private:
    using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

    PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context);

    static int get_name(fid_t fid, void* name, std::size_t* size);
    static int set_name(fid_t fid, void* name, std::size_t size);
    static int listen(fid_pep* endpoint);
    static int reject(fid_pep* endpoint, fid_t handle, const void* data, std::size_t size);
    static int get_option(fid_t fid, int level, int option, void* value, std::size_t* size);

    static Info copy_of(const fi_info& info);
    void on_request(IncomingConnection incoming);

    Use<Fabric> fabric_;
    std::optional<Use<EventQueue>> events_;
    Info info_;
    EndpointConfig config_;
    bool is_given_away_ = false;
    // Each request that is open has a reference to it.
    std::shared_ptr<std::atomic<int>> backlog_ = std::make_shared<std::atomic<int>>(1024);
    KnownHandle known_{&fid, this};
    std::shared_ptr<Forwarding> forwarding_ = std::make_shared<Forwarding>();
    std::optional<Listener> listener_;
};

} // namespace weft
