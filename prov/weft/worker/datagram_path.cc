#include "worker/datagram_path.h"

#include "base/log.h"

namespace weft {
namespace {

std::vector<Fd> sockets_of(Identity& identity)
{
    std::vector<Fd> sockets;
    for (ListeningSocket& listener : identity.take_listeners())
        sockets.push_back(std::move(listener.socket));
    return sockets;
}

DatagramHeader header_of(const Identity& identity)
{
    const Name& name = identity.name();
    return {.preamble = {},
            .reply_token = token_of(identity.credential_toward(name)),
            .sender = identity.id(),
            .sender_address =
                identity.is_open() ? key_of({name.host.first_address(), name.port}) : PeerKey{}};
}

} // namespace

DatagramPath::DatagramPath(EndpointPeers& owner)
    : owner_(owner), identity_(owner.config().identity), engine_(owner.engine()),
      peer_table_(owner.peer_table()), counters_(*owner.config().counters),
      link_(sockets_of(owner.config().identity), owner.config().settings.dscp),
      own_header_(header_of(identity_)),
      token_by_port_(identity_.is_open() ? token_of(identity_.credential_toward({.host = {}}))
                                         : own_header_.reply_token)
{}

void DatagramPath::put_on_link(PeerConnection& peer) const
{
    if (peer.counters != &engine_.no_link())
        return;
    peer.counters = &peer.counters_on(LinkId::udp, counters_);
    peer.count(Counter::peers) += 1;
}

bool DatagramPath::find_route(PeerConnection& peer) const
{
    const Name& name = peer.listed.value();
    const std::optional<udp::Route> route = link_.route_to(name.host.addresses(), name.port);
    if (!route || name.port == 0)
        return false;
    const DatagramToken token = name.format == Name::overheard_format
                                    ? load<DatagramToken>(name.secret.data() + sizeof(PeerKey))
                                    : token_of(identity_.credential_toward(name));
    peer.datagram_route = std::make_unique<DatagramRoute>(DatagramRoute{*route, token});
    put_on_link(peer);
    return true;
}

int DatagramPath::send(PeerConnection& peer, const SendRequest& request)
{
    if (request.payload.size > max_datagram_size)
        return -FI_EMSGSIZE;
    if (request.flags & FI_FENCE)
        return -FI_EBADFLAGS;
    Sender& sender = engine_.sender();
    if (!peer.datagram_route && !find_route(peer)) {
        sender.fail(peer, request, FI_EHOSTUNREACH, "it has no address of this endpoint's family");
        return 0;
    }
    if (const auto fault =
            request.payload.generic ? request.payload.generic->load() : std::nullopt) {
        sender.fail(peer, request, fault->code(), fault->what());
        return 0;
    }
    const int error = sender.send_datagram(peer, request, [&](const MessageFrame& frame) {
        // The kernel takes only iovecs.
        std::vector<std::byte> packed(request.payload.generic ? request.payload.size : 0);
        Cursor{request.payload}.read(packed);
        const iovec piece{packed.data(), packed.size()};
        const BufferView payload =
            request.payload.generic ? BufferView{{&piece, 1}, packed.size()} : request.payload;

        DatagramHeader header = own_header_;
        header.token = peer.datagram_route->token;
        header.message = frame;
        const int result =
            udp::Sockets::send(peer.datagram_route->route, bytes_of(header), payload);
        // Room has been promised, and a datagram may be lost.
        const bool is_lost = result == EAGAIN && engine_.dispatcher().has_promised_room();
        peer.count(Counter::undelivered) += is_lost ? 1 : 0;
        return is_lost ? 0 : result;
    });
    if (error == EAGAIN || error == ENOBUFS) {
        peer.count(Counter::stalls) += 1;
        return -FI_EAGAIN;
    }
    if (error != 0)
        sender.fail(peer, request, error, concat("cannot send (", describe_errno(error), ")"));
    return 0;
}

bool DatagramPath::poll()
{
    return link_.poll(
        [this](Bytes datagram, const SocketAddress& source) { take(datagram, source); });
}

std::string_view DatagramPath::fault_of(const DatagramHeader& header, std::size_t size) const
{
    const FramePrefix& prefix = header.message.prefix;
    if (header.preamble.magic != Preamble{}.magic)
        return "it is not weft's";
    if (header.preamble.version != wire_version)
        return "it is of another wire version";
    if (header.token != own_header_.reply_token && header.token != token_by_port_)
        return "its sender has another key, or not this endpoint's name";
    if (prefix.type != FrameType::message || prefix.reserved != 0 ||
        size != sizeof header + prefix.body_size || prefix.body_size > max_datagram_size)
        return "it makes no sense";
    return {};
}

PeerConnection& DatagramPath::sender_of(const DatagramHeader& header, const SocketAddress& source)
{
    const bool is_open = header.sender_address != PeerKey{};
    const std::array keys{header.sender, header.sender_address,
                          is_open ? key_of(source) : PeerKey{}};
    const std::span known_by = std::span{keys}.first(is_open ? keys.size() : 1);
    if (PeerConnection* peer = peer_table_.find_by_keys(known_by))
        return *peer;
    if (peer_table_.has_many_leavers())
        owner_.request_service();
    return peer_table_.add_stranger(
        is_open ? Name::of(source)
                : Name::overheard(Host::of(source.ip), source.port, header.sender,
                                  static_cast<std::uint64_t>(header.reply_token)),
        known_by);
}

void DatagramPath::take(Bytes datagram, const SocketAddress& source)
{
    DatagramHeader header{.preamble = {.magic = {}}};
    if (datagram.size() >= sizeof header)
        header = load<DatagramHeader>(datagram.data());
    if (const std::string_view fault = fault_of(header, datagram.size()); !fault.empty()) {
        counters_[LinkId::udp][Counter::strangers] += 1;
        return log::warn(concat("dropped a datagram from ", source.text(), ": ", fault));
    }
    PeerConnection& sender = sender_of(header, source);
    put_on_link(sender);
    if (!engine_.receiver().on_datagram(sender, header.message, datagram.subspan(sizeof header)))
        counters_[LinkId::udp][Counter::undelivered] += 1;
}

} // namespace weft
