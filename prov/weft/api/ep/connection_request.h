// A client that has proved itself to a passive endpoint, until the application decides on it.
#pragma once

#include "api/ep/known_handle.h"
#include "api/fabric.h"
#include "cm/forwarding.h"

namespace weft {

// Throws unless it fits.
inline PrivateData private_data_of(const void* data, std::size_t size)
{
    if (size > PrivateData::longest || (!data && size > 0))
        throw Error(FI_EINVAL, "connection data has at most ", PrivateData::longest,
                    " bytes (FI_OPT_CM_DATA_SIZE)");
    PrivateData private_data{.size = static_cast<std::uint32_t>(size)};
    copy_bytes(private_data.bytes.data(), data, size);
    return private_data;
}

// Destroying it rejects the client, unless its socket has been taken.
class ConnectionRequest : public Object<ConnectionRequest, BareHandle> {
public:
    // `backlog` counts the requests that are open by its references.
    ConnectionRequest(const Fabric& fabric, const Identity& listener,
                      std::shared_ptr<Forwarding> forwarding, std::shared_ptr<void> backlog,
                      IncomingConnection incoming)
        : Object(FI_CLASS_CONNREQ, nullptr),
          listener_(std::make_unique<Identity>(listener.as_context(0))),
          forwarding_(std::move(forwarding)), backlog_(std::move(backlog)),
          incoming_(std::make_unique<IncomingConnection>(std::move(incoming))),
          known_(&fid, &fabric)
    {}

    ~ConnectionRequest() { reject({}); }

    // Inlined, it would seem to GCC not to match the operator below.
    [[gnu::noinline]] static void* operator new(std::size_t size) { return ::operator new(size); }

    // Programs reject handles that are gone. Such a handle must not name a newer request, so the
    // memory of the latest ones is held back. That is why the large members are pointers.
    static void operator delete(void* memory)
    {
        static constinit std::array<std::atomic<void*>, 64> latest{};
        static constinit std::atomic<std::size_t> count{0};
        ::operator delete(latest[count++ % latest.size()].exchange(memory));
    }

    // Null unless the handle is a request that nobody has claimed.
    static std::unique_ptr<ConnectionRequest> claim(fid_t handle)
    {
        return std::unique_ptr<ConnectionRequest>{
            KnownHandle::claim(handle, FI_CLASS_CONNREQ) ? &of(handle) : nullptr};
    }

    static void give_back(std::unique_ptr<ConnectionRequest> request)
    {
        request.release()->known_.give_back();
    }

    static void reject_all_of(const Fabric& fabric)
    {
        while (fid_t handle = KnownHandle::claim_any_of(&fabric))
            delete &of(handle);
    }

    const Identity& listener() const { return *listener_; }
    const std::shared_ptr<Forwarding>& forwarding() const { return forwarding_; }
    const IncomingConnection& incoming() const { return *incoming_; }
    IncomingConnection take_incoming() { return std::move(*incoming_); }

    // A client that does not get this finds the connection closed.
    void reject(PrivateData private_data) noexcept
    {
        if (const Fd socket = std::move(incoming_->socket)) {
            private_data.rejects = 1;
            const Proof answer =
                incoming_->session_key->sign(HandshakeCode::welcome, {}, {}, private_data);
            send(socket.get(), &answer, sizeof answer, MSG_NOSIGNAL);
        }
    }

private:
    std::unique_ptr<Identity> listener_;
    std::shared_ptr<Forwarding> forwarding_;
    std::shared_ptr<void> backlog_;
    std::unique_ptr<IncomingConnection> incoming_;
    KnownHandle known_;
};

} // namespace weft
