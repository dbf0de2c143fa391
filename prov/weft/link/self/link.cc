#include "link/self/link.h"

namespace weft::self {
namespace {

class Loop final : public Connection {
public:
    using Connection::Connection;

    Written write(Outbox& outbox, bool) override
    {
        std::array<iovec, 64> storage;
        const BufferView bytes = gather(outbox, storage);
        for (const iovec& piece : bytes.pieces)
            link().sink().on_bytes(peer(),
                                   {static_cast<std::byte*>(piece.iov_base), piece.iov_len});
        return {bytes.size, bytes.size};
    }
};

class SelfLink final : public Link {
public:
    using Link::Link;

    bool needs_polls() const override { return false; }
    std::unique_ptr<Connection> connect(ConnectParams params) override
    {
        return std::make_unique<Loop>(*this, params.peer, true);
    }
};

} // namespace

constinit const LinkType link_type{
    .name = "self",
    .traits = {.is_lossless = true,

               .eager_max = 64_KiB,
               .chunk_size = 1_MiB},
    .open = [](const LinkContext& context, const Settings&) -> std::unique_ptr<Link> {
        return std::make_unique<SelfLink>(link_type, context);
    }};

} // namespace weft::self
