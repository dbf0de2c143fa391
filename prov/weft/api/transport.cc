#include "api/transport.h"

#include "base/log.h"

namespace weft {
namespace {

// An endpoint's stream to itself is handed straight back to its engine.
constexpr LinkTraits self_traits{
    .is_lossless = true, .copy_max = inject_size, .eager_max = 64_KiB, .chunk_size = 1_MiB};

// So that one long message does not keep the endpoint from receiving.
constexpr unsigned writes_per_turn = 4;
constexpr std::size_t longest_shm_write = 4_MiB;

} // namespace

Transport::Transport(const Settings& settings, const Identity& identity,
                     PublishedCounters& counters, AddressTable& table, bool reports_sources)
    : engine_(settings.unexpected_max, load<std::uint64_t>(make_secret().data())),
      directory_(engine_, identity, table, reports_sources), counters_(counters)
{}

Transport::~Transport()
{
    try {
        engine_.close();
        for (Contact& contact : directory_.contacts())
            engine_.abandon(contact);
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
}

void Transport::open_if_self(Contact& contact)
{
    if (contact.is_self && contact.state == PeerState::unconnected) {
        open(contact);
        flush(contact); // grants itself credit
    }
}

template <class Request>
int Transport::send_through_outbox(Contact& contact, const Request& request)
{
    open_if_self(contact);
    const StreamPosition start = contact.outbox.end();
    const int result = engine_.dispatcher().submit(contact, request);
    if (result == -FI_EAGAIN) {
        poll(true);
        return result;
    }
    if (!contact.connection ||
        !contact.connection->should_batch(contact.outbox.end() - start, contact.outbox.unsent(),
                                          request.flags & FI_MORE))
        flush(contact);
    if (engine_.owes_output())
        alarm_.set();
    return result;
}

template int Transport::send_through_outbox(Contact&, const SendRequest&);
template int Transport::send_through_outbox(Contact&, const AccessRequest&);

void Transport::start(std::unique_ptr<Postponed>& operation)
{
    if (Peer* peer = operation->peer())
        open_if_self(Contact::of(*peer));
    engine_.start(operation);
    try {
        catch_up();
    } catch (const std::exception& error) {
        log::warn(error.what()); // It has started, and leaves with the next progress.
    }
}

void Transport::close_target()
{
    engine_.report_to(nullptr, nullptr);
    for (Contact& contact : directory_.contacts()) {
        while (contact.is_self && contact.state == PeerState::open && flush(contact)) {
        }
    }
    engine_.target().close();
}

bool Transport::progress()
{
    bool has_moved = flush_all();
    has_moved |= receive();
    has_moved |= flush_all();
    return has_moved;
}

// Sends what can be sent, and leaves the alarm on for the rest.
bool Transport::catch_up()
{
    const bool has_moved = flush_all();
    if (alarm_.is_set() && alarm_.is_near())
        engine_.owes_output() ? alarm_.postpone() : alarm_.clear();
    else if (engine_.owes_output())
        alarm_.set();
    return has_moved;
}

bool Transport::flush_all()
{
    bool has_moved = false;
    engine_.agenda().attend_to_all([&](Peer& peer) { has_moved |= flush(Contact::of(peer)); });
    return has_moved;
}

// The contact stays on the agenda only if its link has not taken everything.
bool Transport::flush(Contact& contact)
{
    bool has_moved = false;
    if (contact.channel && contact.state == PeerState::open)
        engine_.try_write_status(contact, shm::Writer::InSlot{contact.channel->writer()});
    for (unsigned writes = 0; contact.state == PeerState::open; ++writes) {
        engine_.stage(contact);
        if (contact.outbox.unsent() == 0)
            break;
        if (writes == writes_per_turn)
            return true;

        std::array<iovec, 64> storage;
        const BufferView unsent = contact.outbox.gather(storage);
        const std::size_t written = write(contact, unsent);
        has_moved |= written > 0;
        if (contact.has_ended())
            break;
        engine_.on_sent(contact, written);
        if (written < unsent.size)
            return has_moved;
    }
    if (contact.state == PeerState::interrupted)
        engine_.on_dead(contact, FI_ECONNRESET, concat("it vanished (", contact.cause, ")"));
    if (contact.has_ended())
        detach(contact);
    else if (contact.state == PeerState::unconnected)
        want(contact);
    engine_.agenda().remove(contact);
    return has_moved;
}

std::size_t Transport::write(Contact& contact, BufferView bytes)
{
    if (contact.channel)
        return contact.channel->writer().write(
            {bytes.pieces, std::min(bytes.size, longest_shm_write)});
    if (contact.connection) {
        const std::size_t written = contact.connection->write(bytes);
        contact.count(Counter::writes) += written > 0 ? 1 : 0;
        return written;
    }
    for (const iovec& piece : bytes.pieces) {
        if (!contact.has_ended())
            engine_.on_bytes(contact, {static_cast<std::byte*>(piece.iov_base), piece.iov_len});
    }
    return bytes.size;
}

void Transport::want(Contact& contact)
{
    if (contact.is_wanted)
        return;
    wanted_.push_back(&contact);
    contact.is_wanted = true;
    alarm_.summon();
}

void Transport::attach_shm(Contact& contact, Fd socket, shm::Side side, const Fd& rings,
                           const Fd& home)
{
    auto channel = std::make_unique<shm::Channel>(shm_, contact, side, rings, home);
    const auto on_hangup = [this, &contact] {
        contact.channel->drain_remains(engine_);
        engine_.on_disconnected(contact, "it hung up without a goodbye");
        flush(contact);
    };
    contact.lifeline =
        std::make_unique<WatchedSocket>(control_sockets_, std::move(socket), EPOLLRDHUP, on_hangup);
    contact.channel = std::move(channel);
}

void Transport::attach_tcp(Contact& contact, Fd socket)
{
    contact.connection = std::make_unique<tcp::Connection>(tcp_, contact, std::move(socket));
}

void Transport::open(Contact& contact)
{
    contact.is_wanted = false;
    if (contact.channel)
        engine_.on_connected(contact, shm::traits, counters_[LinkKind::shm]);
    else if (contact.connection)
        engine_.on_connected(contact, tcp::traits, counters_[LinkKind::tcp]);
    else
        engine_.on_connected(contact, self_traits, counters_[LinkKind::self]);
}

void Transport::detach(Contact& contact)
{
    if (contact.state == PeerState::failed && (contact.channel || contact.connection))
        log::warn(concat(contact.label(), ": ", contact.cause));
    if (contact.channel && contact.error == FI_EIO)
        contact.channel->writer().forfeit_loans();
    contact.channel.reset();
    contact.lifeline.reset();
    contact.connection.reset();
}

} // namespace weft
