#include "cm/link_choice.h"

#include "link/ip_socket.h"

namespace weft {
namespace {

std::string names_in(LinkMask links)
{
    std::string text;
    for (const LinkType* type : link_types()) {
        if (links & mask_of(id_of(*type)))
            append_item(text, type->name, ", ");
    }
    return text.empty() ? "no link" : text;
}

const WakeSocket* wake_socket_beside(int socket, SocketKind kind, EndpointPeers& endpoint)
{
    if (kind == SocketKind::local)
        return endpoint.links().wake_socket_at(std::nullopt, {});
    const std::optional<SocketAddress> own = address_by(getsockname, socket);
    return own ? endpoint.links().wake_socket_at(own->ip, endpoint.config().settings.ports)
               : nullptr;
}

} // namespace

LinkChoice::LinkChoice(EndpointPeers& endpoint, SocketKind kind, int socket, const Greeting& theirs,
                       const SessionKey& key)
    : endpoint_(endpoint), own_(links_on(kind, endpoint.config().settings)), theirs_(theirs.links),
      untried_(own_ & theirs_), token_(key.link_token()),
      wake_socket_(wake_socket_beside(socket, kind, endpoint))
{}

// Takes the best link that is untried and can be set up.
void LinkChoice::choose(PeerConnection& peer, const LinkAddress* offered)
{
    const EndpointConfig& config = endpoint_.config();
    const LinkFault& fault = peer.resume.fault;
    for (const LinkId id : config.settings.links) {
        if (!(untried_ & mask_of(id)))
            continue;
        untried_ &= ~mask_of(id);
        if (untried_ != 0 && fault.link == id && !fault.cause.empty())
            continue;
        link_ = &endpoint_.links()[id];
        try {
            setup_ =
                offered ? link_->answer(config, token_, *offered) : link_->offer(config, token_);
            return;
        } catch (const Error& error) {
            if (error.code() != ENOLINK)
                throw;
            note_fault(peer, error.what());
        }
    }
    give_up(peer);
}

// Links that need only the socket remain, as fallbacks.
void LinkChoice::keep_only(LinkMask offered)
{
    for (const LinkType* type : link_types())
        offered |= type->uses_socket ? mask_of(id_of(*type)) : 0;
    untried_ &= offered;
}

void LinkChoice::note_fault(PeerConnection& peer, std::string cause) const
{
    peer.resume.fault.link = link_->id();
    peer.resume.fault.cause = std::move(cause);
}

void LinkChoice::give_up(const PeerConnection& peer) const
{
    if (const LinkFault& fault = peer.resume.fault; !fault.cause.empty()) {
        throw Error(ENOLINK, name_of(fault.link), " fails (", fault.cause,
                    "), and FI_WEFT_LINKS rules out the other links");
    }
    throw Error(ENOLINK, "this side can use ", names_in(own_), " here, and that side ",
                names_in(theirs_), "; check FI_WEFT_LINKS");
}

void LinkChoice::offer(PeerConnection& peer)
{
    is_active_ = true;
    choose(peer, nullptr);
}

void LinkChoice::on_welcome(PeerConnection& peer, const LinkOffer& confirmed)
{
    if (confirmed.link == link_->id())
        return;
    setup_.reset();
    keep_only(0);
    untried_ &= mask_of(confirmed.link);
    choose(peer, nullptr);
}

// If a request did come, this side was only slow, and the link gets another chance.
void LinkChoice::on_unanswered(PeerConnection& peer)
{
    constexpr unsigned most_late_answers = 3;
    if (!setup_->was_reached())
        note_fault(peer, "the peer's requests do not get through");
    else if (++peer.resume.fault.late_answers >= most_late_answers)
        note_fault(peer, "the answers to the peer's requests do not get through");
    else
        return note_fault(peer, {});
    if (untried_ == 0)
        give_up(peer);
}

bool LinkChoice::answer(PeerConnection& peer, const LinkOffer& offered, int socket)
{
    keep_only(mask_of(offered.link));
    for (;;) {
        if (!setup_)
            choose(peer, &offered.address);
        try {
            return setup_->is_ready(Clock::now());
        } catch (const Error& error) {
            setup_.reset();
            if (has_hung_up(socket)) // which is why, then
                throw Error(ECONNRESET, "it hung up during the handshake");
            if (error.code() != ENOLINK)
                throw;
            note_fault(peer, error.what());
        }
    }
}

void LinkChoice::attach(PeerConnection& peer, HandshakeSocket& socket, const LinkOffer& theirs)
{
    // A datagram would not get through a relay.
    peer.wake_socket = {peer.resume.is_relayed ? nullptr : wake_socket_, theirs.wake_socket,
                        socket.far_end().ip, round_trip_of(socket.fd())};
    const LinkAddress confirmed = is_active_ ? theirs.address : setup_->address();
    endpoint_.attach(*link_, {endpoint_.config(), peer, *setup_, is_active_, socket.release(),
                              confirmed, socket.files()});
}

} // namespace weft
