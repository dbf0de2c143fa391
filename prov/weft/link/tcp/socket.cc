// The connection to one peer: a primary socket and, while they add throughput, further subflows.
#include <linux/tcp.h>

#include "link/ip_socket.h"
#include "link/tcp/multipath.h"
#include "link/tcp/socket_set.h"

namespace weft::tcp {
namespace {

using namespace std::chrono_literals;

// A header and its payload, sent one after the other, are not yet a burst.
constexpr std::uint8_t unbatched_sends = 2;
constexpr Duration burst_gap = 3us;
// A batch holds about eight messages, within these bounds.
constexpr std::size_t messages_per_batch = 8;
constexpr std::size_t smallest_batch = 32_KiB;
constexpr std::size_t largest_batch = 512_KiB;
// Behind a long body comes a header and, as likely as not, another long body.
constexpr std::size_t lookahead = 512;
constexpr unsigned reads_per_turn = 8;
constexpr unsigned turns_to_drain = 256;
constexpr std::size_t fin_size = 1; // It takes a sequence number, and its ACK is always delayed.
// A shorter write says nothing of the network, and is spared reading the clock.
constexpr std::size_t shortest_measured = 1_KiB;
// The window is sized for this many bytes a second, and for subflows that get ahead of each other.
constexpr double fastest_far_path = 2e9;
constexpr std::size_t striped_window = 8_MiB;

void tune_for_loopback(int socket)
{
    // Nothing congests, and a pacing algorithm such as BBR costs a quarter of the bandwidth. Reno
    // is always built in and allowed.
    constexpr std::string_view reno = "reno";
    setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, reno.data(), reno.size());
    // No distance has to be filled, and what is queued should stay in the caches.
    set_option(socket, SOL_SOCKET, SO_SNDBUF, 512_KiB);
}

class Socket final : public SocketSet::Member {
public:
    Socket(SocketSet& set, ConnectParams& params);
    ~Socket() override { primary_.unwatch(watcher()); }

    // An error is left for reading to find, after whatever the peer sent before it.
    Written write(Outbox& outbox, bool is_awaited) override;
    bool should_batch(Queued op) override;
    bool await_room() override;
    std::size_t window() const override;
    bool try_join(JoinTicket ticket, Fd& socket) override;
    void drain() override;
    void answer_goodbye(Bytes ack) override;
    bool is_delivered() const override;
    StreamPosition transmitted(const Outbox& outbox) override;
    void finish(std::size_t tail) override;
    Keepalive* keepalive() override { return &keepalive_; }
    bool has_bad_buffer() const override
    {
        return primary_.error() == EFAULT || (output() && output()->error() == EFAULT);
    }

    bool receive() override;
    void watch() override;
    void review(Instant now, bool is_periodic) override;

private:
    struct Read : Subflow::Received {
        bool may_have_more;
    };

    Sink& sink() const { return link().sink(); }
    Subflow::Watcher watcher() { return {set().cold(), *this}; }
    Multipath& multipath()
    {
        return *(multipath_ ? multipath_ : multipath_ = std::make_unique<Multipath>());
    }
    StripedInput* input() const
    {
        return multipath_ && multipath_->input ? &*multipath_->input : nullptr;
    }
    StripedOutput* output() const
    {
        return multipath_ && multipath_->output ? &*multipath_->output : nullptr;
    }
    bool is_striping() const { return output() && output()->has_map(); }

    void measure(const Outbox& outbox, const Written& written) noexcept;
    PathManager& paths();
    Read read(Subflow& from, std::size_t most, bool is_first);
    bool receive_plainly();
    bool receive_stripes(StripedInput& stripes);
    void end_input();
    std::string why_over(Instant now, bool is_periodic);
    bool look_for_stall(Instant now);
    void look_after_subflows(Instant now, bool is_periodic);

    bool can_join_;             // at the peer's addresses
    bool has_other_paths_;      // to fail over to
    bool has_received_ = false; // since the last review
    bool has_batched_ = false;  // more than one send of this burst
    bool awaits_room_ = false;
    bool is_finished_ = false;
    bool has_met_backlog_ = false; // and has told the PathManager of this connection
    std::uint8_t burst_length_ = 0;
    std::uint8_t tail_ = 0;        // once it is finished
    std::uint16_t burst_poll_ = 0; // as far as it fits
    Instant last_write_;
    Subflow primary_;
    Keepalive keepalive_;
    std::unique_ptr<Multipath> multipath_;
};

Socket::Socket(SocketSet& set, ConnectParams& params)
    : Member(set, params.peer, FarEnd::of(params.socket.get()).is_within_host),
      can_join_(!is_local() && !sink().addresses_of(peer()).empty()),
      has_other_paths_(can_join_ && sink().addresses_of(peer()).size() > 1),
      primary_(std::move(params.socket), params.user.settings.dscp),
      keepalive_(primary_.fd(), params.user.settings.timeout)
{
    if (is_local())
        tune_for_loopback(primary_.fd());
    else
        set.prepare_reviews();
    primary_.watch(watcher(), EPOLLIN);
}

// ---- Writing

Socket::Written Socket::write(Outbox& outbox, bool)
{
    std::array<iovec, 64> storage;
    const BufferView bytes = gather(outbox, storage);
    const std::size_t taken =
        is_striping() ? output()->write(bytes, outbox) : primary_.send(bytes.pieces);
    const Written written{std::max(bytes.size, taken), taken};
    if (burst_length_ >= unbatched_sends) {
        // The burst goes on only if the next send follows at once.
        burst_length_ = unbatched_sends;
        last_write_ = Clock::now();
    }
    if (taken > 0) {
        sink().counters_of(peer())[Counter::writes] += 1;
        if (has_other_paths_)
            set().ask_for_review(*this);
    }
    if (can_join_ && written.offered >= shortest_measured &&
        (has_met_backlog_ || taken < written.offered))
        measure(outbox, written);
    if (taken > 0 && std::exchange(awaits_room_, false))
        watch();
    return written;
}

PathManager& Socket::paths()
{
    PathManager& kept = sink().paths_to(peer());
    if (!has_met_backlog_)
        kept.on_connected(sink().addresses_of(peer()), round_trip_of(primary_.fd()));
    has_met_backlog_ = true;
    return kept;
}

void Socket::measure(const Outbox& outbox, const Written& written) noexcept
try {
    const bool has_changed =
        paths().on_written(outbox.sent() + written.taken, outbox.released(), Clock::now());
    if (written.taken < written.offered)
        paths().on_backlog();
    if (!has_changed)
        return;
    if (!output())
        multipath().output.emplace(primary_, paths(), sink().user_of(peer()), watcher());
    if (output()->apply_plan())
        set().hurry(*this);
    else
        set().ask_for_review(*this);
} catch (const std::bad_alloc&) { // One socket will do.
}

bool Socket::await_room()
{
    awaits_room_ = !is_hot();
    watch();
    return true;
}

// A burst is a run of sends that follow each other closely with no poll between them. One that
// comes after another is recognized a send sooner.
bool Socket::should_batch(Queued op)
{
    const auto polls = static_cast<std::uint16_t>(set().polls());
    if (std::exchange(burst_poll_, polls) != polls)
        burst_length_ = std::exchange(has_batched_, false) ? unbatched_sends - 1 : 0;
    burst_length_ = std::min<std::uint8_t>(burst_length_ + 1, unbatched_sends + 2);
    if (op.unsent >= std::clamp(messages_per_batch * std::min(op.size, largest_batch),
                                smallest_batch, largest_batch))
        return false;
    has_batched_ |= burst_length_ > unbatched_sends + 1;
    if (op.has_fi_more || burst_length_ > unbatched_sends + 1)
        return true;
    if (burst_length_ <= unbatched_sends)
        return false;
    if (Clock::now() - last_write_ < burst_gap)
        return true;
    burst_length_ = unbatched_sends;
    return false;
}

std::size_t Socket::window() const
{
    if (is_local())
        return 0;
    const std::chrono::duration<double> round_trip = round_trip_of(primary_.fd());
    return std::max(static_cast<std::size_t>(round_trip.count() * fastest_far_path),
                    is_striping() || input() ? striped_window : 0);
}

// ---- Reading

Socket::Read Socket::read(Subflow& from, std::size_t most, bool is_first)
{
    constexpr std::size_t staging_size = SocketSet::staging_size;
    std::array<iovec, iov_limit + 1> into;
    const BufferView destination =
        sink().destination(peer(), most, std::span{into}.first<iov_limit>());
    const bool expects_long = destination.size > staging_size / 4 ||
                              (is_first && sink().latest_body_size(peer()) > 3 * staging_size / 4);
    const std::size_t staged =
        std::min(expects_long ? lookahead : staging_size, most - destination.size);
    into[destination.pieces.size()] = {set().staging(), staged};

    const Subflow::Received received = from.receive({into.data(), destination.pieces.size() + 1});
    if (received.size > 0 && destination.size > 0)
        sink().on_placed(peer(), std::min(received.size, destination.size));
    if (received.size > destination.size)
        sink().on_bytes(peer(), {set().staging(), received.size - destination.size});
    has_received_ |= received.size > 0 && &from == &primary_;
    return {received, received.size == destination.size + staged};
}

bool Socket::receive()
{
    if (output())
        output()->on_poll();
    StripedInput* stripes = input();
    return stripes ? receive_stripes(*stripes) : receive_plainly();
}

bool Socket::receive_plainly()
{
    for (unsigned reads = 0; reads < reads_per_turn; ++reads) {
        const Read result = read(primary_, SIZE_MAX, reads == 0);
        if (result.has_ended)
            sink().on_disconnected(peer(), primary_.cause());
        if (!result.may_have_more)
            return reads > 0 || result.size > 0;
    }
    return true;
}

bool Socket::receive_stripes(StripedInput& stripes)
{
    bool has_received = false;
    try {
        StripedInput::Source source = stripes.next();
        for (unsigned reads = 0; reads < 2 * reads_per_turn; ++reads) {
            const Read result =
                source.subflow ? read(*source.subflow, source.most, reads == 0) : Read{};
            if (source.subflow)
                stripes.on_read(source, result);
            has_received |= result.size > 0;
            const bool goes_on = result.size > 0 ? result.may_have_more : stripes.read_map();
            source = stripes.next();
            if (!goes_on)
                break;
        }
    } catch (const std::exception& error) {
        sink().on_exception(peer(), error);
    }
    if (stripes.has_broken())
        sink().on_disconnected(peer(), stripes.cause());
    else if (stripes.is_over())
        end_input();
    if (!is_hot())
        watch();
    return has_received;
}

void Socket::end_input()
{
    multipath_->input.reset();
    sink().on_window_changed(peer());
}

void Socket::watch()
try {
    const bool is_cold = !is_hot();
    awaits_room_ &= is_cold;
    const bool is_read = input() ? input()->watch(is_cold) : true;
    const bool is_written = output() ? output()->watch(awaits_room_) : awaits_room_;
    const std::uint32_t events = (is_read ? EPOLLIN : 0U) | (is_written ? EPOLLOUT : 0U);
    primary_.watch(watcher(), is_cold ? events : 0);
} catch (const Error& error) {
    sink().on_disconnected(peer(), error.what());
}

// ---- Subflows

bool Socket::try_join(JoinTicket ticket, Fd& socket)
{
    const bool has_room =
        SocketQuota::has_room_for_subflow() && SocketQuota::can_spare(socket.get());
    if (is_local() || (ticket.use != JoinTicket::Use::probe && !has_room))
        return false;
    switch (ticket.use) {
    case JoinTicket::Use::probe:
        return true;
    case JoinTicket::Use::subflow:
        return input() && input()->try_add(ticket.subflow, socket);
    case JoinTicket::Use::map:
        if (input())
            return false;
        multipath().input.emplace(primary_, std::move(socket), sink().bytes_received(peer()),
                                  sink().user_of(peer()), watcher());
        sink().on_window_changed(peer());
        set().ask_for_review(*this);
        watch();
        return true;
    }
    return false;
}

void Socket::review(Instant now, bool is_periodic)
{
    set().ask_for_review(*this); // in case this throws
    const bool is_in_doubt = !is_periodic || look_for_stall(now);
    if (multipath_) {
        if (const std::string cause = why_over(now, is_periodic); !cause.empty())
            return sink().give_up(peer(), cause, now);
        look_after_subflows(now, is_periodic);
        if (multipath_->empty())
            multipath_.reset();
        watch();
    }
    if (!is_in_doubt && !multipath_)
        set().cancel_review(*this);
}

// Empty if the connection can go on.
std::string Socket::why_over(Instant now, bool is_periodic)
{
    if (multipath_->failover && multipath_->failover->has_way_out()) {
        if (has_met_backlog_)
            paths().on_stalled(multipath_->stalled_path, now);
        return "a path to it has stalled";
    }
    // A peer that has exited ends all its sockets at once, and its last bytes may be on the
    // slowest.
    std::string failure = is_periodic ? multipath_->failure(primary_) : "";
    const StreamPosition received = sink().bytes_received(peer());
    if (!failure.empty() && std::exchange(multipath_->received_at_failure, received) != received)
        failure.clear();
    return failure;
}

// Returns whether to look again, since the peer's host does not have everything yet.
bool Socket::look_for_stall(Instant now)
{
    const bool is_heard = std::exchange(has_received_, false);
    const bool is_waiting = !is_heard && primary_.unacknowledged() > (is_finished_ ? fin_size : 0);
    const auto failover_from = [&](PathManager::PathId stalled) -> Failover& {
        if (!multipath().failover)
            multipath_->failover.emplace(*this, now, [this] { set().hurry(*this); });
        multipath_->stalled_path = stalled;
        return *multipath_->failover;
    };
    if (is_waiting && primary_.health() == Subflow::Health::stalled)
        failover_from(PathManager::home).on_primary_stalled(round_trip_of(primary_.fd()), now);
    else if (const auto stalled = output() ? output()->find_stall() : std::nullopt)
        failover_from(*stalled).on_subflow_stalled(round_trip_of(primary_.fd()), now);
    else if (multipath_)
        multipath_->failover.reset();
    return is_heard || is_waiting;
}

void Socket::look_after_subflows(Instant now, bool is_periodic)
{
    if (input() && is_periodic)
        input()->close_ended();
    if (!output())
        return;
    // A stall would pass for idleness.
    if (!multipath_->failover && output()->error() == 0)
        output()->review(now);
    if (is_periodic || output()->is_at_rest())
        output()->show_paths(now);
    if (output()->is_at_rest())
        multipath_->output.reset();
}

// ---- Ending

void Socket::drain()
{
    for (unsigned turn = 0; turn < turns_to_drain && receive(); ++turn) {
    }
    primary_.reset_at_close();
    if (input())
        input()->reset_at_close();
    if (output())
        output()->reset_at_close();
}

void Socket::answer_goodbye(Bytes ack)
{
    const iovec piece{const_cast<std::byte*>(ack.data()), ack.size()};
    if (!ack.empty() && (!output() || output()->try_make_plain()))
        primary_.send({&piece, 1});
}

void Socket::finish(std::size_t tail)
{
    if (!is_finished_ && shutdown(primary_.fd(), SHUT_WR) == 0) {
        is_finished_ = true;
        tail_ = static_cast<std::uint8_t>(std::min<std::size_t>(tail, UINT8_MAX));
    }
}

bool Socket::is_delivered() const
{
    if (output() && !output()->is_delivered())
        return false;
    if (!is_finished_)
        return primary_.unacknowledged() == 0;
    // On a striped stream, the last bytes may be on another subflow.
    const bool has_tail_left = primary_.unsent() == 0 && !is_striping();
    return primary_.unacknowledged() <= fin_size + (has_tail_left ? tail_ : 0);
}

StreamPosition Socket::transmitted(const Outbox& outbox)
{
    if (primary_.error() != 0)
        return 0;
    const StreamPosition position =
        is_striping() ? std::min(output()->transmitted(), outbox.sent())
                      : outbox.sent() - std::min(primary_.unsent(), outbox.sent());
    if (can_join_ && outbox.sent() - position >= smallest_batch)
        paths().on_backlog();
    return position;
}

} // namespace

std::unique_ptr<Connection> make_socket(SocketSet& set, ConnectParams& params)
{
    return std::make_unique<Socket>(set, params);
}

} // namespace weft::tcp
