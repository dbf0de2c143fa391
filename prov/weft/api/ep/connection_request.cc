#include "api/ep/connection_request.h"

namespace weft {

PrivateData private_data_of(const void* data, std::size_t size)
{
    if (size > PrivateData::longest || (!data && size > 0))
        throw Error(FI_EINVAL, "connection data has at most ", PrivateData::longest,
                    " bytes (FI_OPT_CM_DATA_SIZE)");
    PrivateData private_data{.size = static_cast<std::uint32_t>(size)};
    copy_bytes(private_data.bytes.data(), data, size);
    return private_data;
}

ConnectionRequest::ConnectionRequest(const Fabric& fabric, const Identity& listener,
                                     std::shared_ptr<Forwarding> forwarding,
                                     std::shared_ptr<void> backlog, IncomingConnection incoming)
    : Object(FI_CLASS_CONNREQ, nullptr),
      listener_(std::make_unique<Identity>(listener.as_context(0))),
      forwarding_(std::move(forwarding)), backlog_(std::move(backlog)),
      incoming_(std::make_unique<IncomingConnection>(std::move(incoming))), known_(&fid, &fabric)
{}

ConnectionRequest::~ConnectionRequest()
{
    reject({});
}

// Inlined, it would seem to GCC not to match the operator below.
[[gnu::noinline]] void* ConnectionRequest::operator new(std::size_t size)
{
    return ::operator new(size);
}

void ConnectionRequest::operator delete(void* memory)
{
    static constinit std::array<std::atomic<void*>, 64> latest{};
    static constinit std::atomic<std::size_t> count{0};
    ::operator delete(latest[count++ % latest.size()].exchange(memory));
}

std::unique_ptr<ConnectionRequest> ConnectionRequest::claim(fid_t handle)
{
    return std::unique_ptr<ConnectionRequest>{
        KnownHandle::claim(handle, FI_CLASS_CONNREQ) ? &of(handle) : nullptr};
}

void ConnectionRequest::give_back(std::unique_ptr<ConnectionRequest> request)
{
    request.release()->known_.give_back();
}

void ConnectionRequest::reject_all_of(const Fabric& fabric)
{
    while (fid_t handle = KnownHandle::claim_any_of(&fabric))
        delete &of(handle);
}

// A client that does not get this finds the connection closed.
void ConnectionRequest::reject(PrivateData private_data) noexcept
{
    if (const Fd socket = std::move(incoming_->socket)) {
        private_data.rejects = 1;
        const Proof answer = incoming_->session_key->sign(Verdict::welcome, {}, {}, private_data);
        send(socket.get(), &answer, sizeof answer, MSG_NOSIGNAL);
    }
}

} // namespace weft
