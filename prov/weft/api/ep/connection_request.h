// A client that has proved itself to a passive endpoint, until the application decides on it.
#pragma once

#include "api/ep/known_handle.h"
#include "api/fabric.h"
#include "cm/forwarding.h"

namespace weft {

// Throws unless it fits.
PrivateData private_data_of(const void* data, std::size_t size);

// Destroying it rejects the client, unless its call has been taken.
class ConnectionRequest : public Object<ConnectionRequest, BareHandle> {
public:
    // `backlog` counts the requests that are open by its references.
    ConnectionRequest(const Fabric& fabric, const Identity& listener,
                      std::shared_ptr<Forwarding> forwarding, std::shared_ptr<void> backlog,
                      IncomingConnection incoming);
    ~ConnectionRequest();

    // Programs reject a handle that is gone. So that this names no newer request, the memory of
    // the latest is not used again, and so what is large lies elsewhere.
    static void* operator new(std::size_t size);
    static void operator delete(void* memory);

    // Null unless the handle is a request that nobody has claimed.
    static std::unique_ptr<ConnectionRequest> claim(fid_t handle);
    static void give_back(std::unique_ptr<ConnectionRequest> request);
    static void reject_all_of(const Fabric& fabric);

    const Identity& listener() const { return *listener_; }
    const std::shared_ptr<Forwarding>& forwarding() const { return forwarding_; }
    const IncomingConnection& incoming() const { return *incoming_; }
    IncomingConnection take_incoming() { return std::move(*incoming_); }
    void reject(PrivateData private_data) noexcept;

private:
    std::unique_ptr<Identity> listener_;
    std::shared_ptr<Forwarding> forwarding_;
    std::shared_ptr<void> backlog_;
    std::unique_ptr<IncomingConnection> incoming_;
    KnownHandle known_;
};

} // namespace weft
