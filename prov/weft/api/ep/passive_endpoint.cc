#include "api/ep/passive_endpoint.h"

#include <rdma/fi_cm.h>

#include "api/attributes.h"
#include "api/cq/event_queue.h"
#include "api/ep/configure.h"
#include "api/ep/endpoint.h"
#include "cm/listener.h"

namespace weft {
namespace {

class PassiveEndpoint : public Object<PassiveEndpoint, fid_pep> {
public:
    PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context)
        : Object(FI_CLASS_PEP, context), fabric_(fabric), info_(copy_of(info)),
          config_(configure_endpoint(info, AddressFormat::require(info),
                                     attr::auth_key_in(info.domain_attr)))
    {
        static constinit auto endpoint_ops = ops_with<fi_ops_ep>([](fi_ops_ep& table) {
            table.getopt = entry<get_option>;
            table.setopt = ErrorStub<-FI_ENOPROTOOPT>{};
        });
        static constinit auto connection_ops = ops_with<fi_ops_cm>([](fi_ops_cm& table) {
            table.getname = method<&PassiveEndpoint::get_name>;
            table.setname = method<&PassiveEndpoint::set_name>;
            table.listen = method<&PassiveEndpoint::listen>;
            table.reject = entry<reject>;
        });
        ops = &endpoint_ops;
        cm = &connection_ops;
    }

    int bind(struct fid& other, std::uint64_t) { return EventQueue::bind_once(other, events_); }

    int control(int command, void* argument)
    {
        if (command != FI_BACKLOG)
            return -FI_ENOSYS;
        if (!argument || *static_cast<int*>(argument) < 0)
            return -FI_EINVAL;
        *backlog_ = std::max(*static_cast<int*>(argument), 1);
        return 0;
    }

    void prepare_to_close()
    {
        listener_.reset();
        if (events_)
            (*events_)->forget(&fid);
    }

    const Identity& give_away_identity()
    {
        if (listener_ || std::exchange(is_given_away_, true))
            throw Error(FI_EOPBADSTATE, "that passive endpoint's address is in use");
        return config_.identity;
    }

private:
    using Info = std::unique_ptr<fi_info, decltype(&fi_freeinfo)>;

    int get_name(void* name, std::size_t* size) const
    {
        return config_.format.copy_out(config_.identity.name(), name, size);
    }

    int set_name(void* name, std::size_t size)
    {
        return listener_ || is_given_away_ ? -FI_EOPBADSTATE : rename_endpoint(config_, name, size);
    }

    int listen()
    {
        if (!events_)
            return -FI_ENOEQ;
        if (listener_ || is_given_away_)
            return -FI_EOPBADSTATE;
        listener_.emplace(config_, *forwarding_,
                          Listener::Listening{[this] { return backlog_.use_count() <= *backlog_; },
                                              [this](IncomingConnection incoming) {
                                                  on_request(std::move(incoming));
                                              }});
        return 0;
    }

    static int reject(fid_pep*, fid_t handle, const void* data, std::size_t size)
    {
        const PrivateData private_data = private_data_of(data, size);
        const std::unique_ptr<ConnectionRequest> request = ConnectionRequest::claim(handle);
        if (!request)
            throw Error(FI_EINVAL, "that is no connection request, or it has been used");
        request->reject(private_data);
        return 0;
    }

    static int get_option(fid_t, int level, int option, void* value, std::size_t* size)
    {
        return level == FI_OPT_ENDPOINT && option == FI_OPT_CM_DATA_SIZE
                   ? give_option<std::size_t>(PrivateData::longest, value, size)
                   : -FI_ENOPROTOOPT;
    }

    static Info copy_of(const fi_info& info)
    {
        Info copy{fi_dupinfo(&info), fi_freeinfo};
        if (!copy)
            throw std::bad_alloc{};
        return copy;
    }

    void on_request(IncomingConnection incoming)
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

} // namespace

int open_passive_endpoint(fid_fabric* fabric, fi_info* info, fid_pep** endpoint, void* context)
{
    if (!info || !endpoint)
        return -FI_EINVAL;
    attr::require(*info, "a passive endpoint");
    if (attr::kind_of(*info).type != EndpointType::connected)
        throw Error(FI_EINVAL, "a passive endpoint needs the type FI_EP_MSG");
    *endpoint = new PassiveEndpoint{Fabric::of(fabric), *info, context};
    return 0;
}

const Identity* take_passive_address(fid_t handle)
{
    return KnownHandle::exists(handle, FI_CLASS_PEP)
               ? &PassiveEndpoint::of(handle).give_away_identity()
               : nullptr;
}

} // namespace weft
