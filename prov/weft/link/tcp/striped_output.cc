#include "link/tcp/striped_output.h"

#include "base/log.h"
#include "link/ip_socket.h"

namespace weft::tcp {
namespace {

using namespace std::chrono_literals;
using Use = JoinTicket::Use;

constexpr Duration longest_join = 900ms; // The kernel's next try would come later.

} // namespace

StripedOutput::Map::Map(Fd socket, StripedOutput& output, StreamPosition position)
    : socket(std::move(socket), output.user_, output.watcher_),
      writer(output.primary_, this->socket, position,
             {output.paths_.latest_rate(), output.paths_.round_trip()})
{}

// ---- Writing

std::size_t StripedOutput::write(BufferView bytes, const Outbox& outbox)
{
    take_receipt();
    if (error_ != 0 || primary_.error() != 0)
        return 0;
    const std::size_t taken = map_->writer.write(bytes, outbox, Clock::now());
    note_error(map_->socket.error());
    for (const Lane& lane : lanes_)
        note_error(lane.socket->error());
    return taken;
}

void StripedOutput::take_receipt()
{
    if (!map_->writer.awaits_receipt())
        return;
    std::byte receipt{};
    const iovec piece{&receipt, 1};
    const Subflow::Received received = map_->socket.receive({&piece, 1});
    if (received.size > 0 && receipt == stripe_receipt)
        map_->writer.on_receipt();
    else if (received.size > 0 || received.has_ended)
        note_error(received.has_ended ? ECONNRESET : EPROTO);
}

bool StripedOutput::is_delivered() const
{
    const auto is_empty = [](const ExtraSubflow& socket) { return socket.unacknowledged() == 0; };
    return !map_ || (is_empty(map_->socket) && std::ranges::all_of(lanes_, [&](const Lane& lane) {
                         return is_empty(*lane.socket);
                     }));
}

bool StripedOutput::watch(bool is_on)
{
    if (!map_)
        return is_on;
    const StripeWriter& writer = map_->writer;
    is_on &= error_ == 0 && primary_.error() == 0;
    const std::uint32_t of_map =
        writer.waits_for_map() ? EPOLLOUT : (writer.awaits_receipt() ? EPOLLIN : 0U);
    map_->socket.watch(is_on ? of_map : 0);
    for (Lane& lane : lanes_)
        lane.socket->watch(is_on && writer.waits_for(lane.id) ? EPOLLOUT : 0U);
    return is_on && writer.waits_for(SubflowId::primary);
}

void StripedOutput::reset_at_close() const
{
    if (map_)
        map_->socket.reset_at_close();
    for (const Lane& lane : lanes_)
        lane.socket->reset_at_close();
}

// ---- Following the plan

unsigned StripedOutput::extras_wanted(PathId path) const
{
    const unsigned wanted = paths_.wanted(path);
    return path == PathManager::home && wanted > 0 ? wanted - 1 : wanted;
}

bool StripedOutput::wants_extras() const
{
    for (PathId path = 0; path < paths_.path_count(); ++path) {
        if (extras_wanted(path) > 0)
            return true;
    }
    return false;
}

unsigned StripedOutput::extras_open(PathId path) const
{
    return static_cast<unsigned>(std::ranges::count(lanes_, path, &Lane::path));
}

unsigned StripedOutput::extras_begun(PathId path) const
{
    return extras_open(path) +
           static_cast<unsigned>(std::ranges::count(openings_, path, &Opening::path));
}

bool StripedOutput::is_at_rest() const
{
    return !map_ && openings_.empty() && !wants_extras();
}

bool StripedOutput::apply_plan()
{
    bool lacks_some = false;
    for (PathId path = 0; path < paths_.path_count(); ++path) {
        unsigned open = path == PathManager::home ? 1 : 0;
        for (Lane& lane : lanes_) {
            if (lane.path == path) {
                lane.is_in_use = open++ < paths_.used(path);
                map_->writer.set_in_use(lane.id, lane.is_in_use);
            }
        }
        paths_.set_open(path, open);
        lacks_some |= extras_begun(path) < extras_wanted(path);
    }
    if (map_)
        map_->writer.set_in_use(SubflowId::primary, paths_.used(PathManager::home) > 0);
    return lacks_some && (map_ || openings_.empty());
}

void StripedOutput::review(Instant now)
{
    paths_.rest_if_idle(now);
    for (auto next = openings_.begin(); next != openings_.end();) {
        if (const auto opening = next++; now >= opening->deadline) {
            give_up(opening->path, opening->ticket.use, "no answer");
            openings_.erase(opening);
        }
    }
    apply_plan();
    if (map_)
        close_unwanted();
    apply_plan();
    open_wanted(now);
}

std::optional<StripedOutput::PathId> StripedOutput::find_stall()
{
    std::optional<PathId> stalled;
    const auto look_at = [&](ExtraSubflow& socket, PathId path) {
        const Subflow::Health health = socket.health();
        if (health == Subflow::Health::closing || health == Subflow::Health::reset)
            note_error(socket.error() != 0 ? socket.error() : ECONNRESET);
        else if (health == Subflow::Health::stalled)
            stalled = path;
    };
    for (Lane& lane : lanes_)
        look_at(*lane.socket, lane.path);
    if (map_)
        look_at(map_->socket, PathManager::home);
    return stalled;
}

// ---- Opening

void StripedOutput::open_wanted(Instant now)
{
    if (!map_) {
        if (openings_.empty() && wants_extras())
            start_join(PathManager::home, {Use::map}, now);
        return;
    }
    for (PathId path = 0; path < paths_.path_count(); ++path) {
        // One that fails at once lowers what is wanted.
        for (auto count = extras_begun(path); count < extras_wanted(path); ++count)
            start_join(path, {Use::subflow, SubflowId{++last_id_}}, now);
    }
}

void StripedOutput::start_join(PathId path, JoinTicket ticket, Instant now)
{
    constexpr std::string_view too_many = "this process has enough sockets; check ulimit -n";
    if (!SocketQuota::has_room_for_subflow())
        return give_up(path, ticket.use, too_many);
    const auto opening = openings_.insert(
        openings_.end(), {path, ticket, now + longest_join + 4 * paths_.round_trip()});
    try {
        opening->join = sink().start_join(
            peer(), paths_.address(path), ticket, [this, opening](Fd socket, const Error* error) {
                if (error)
                    give_up(opening->path, opening->ticket.use, error->what());
                on_joined(opening, std::move(socket));
            });
        if (!SocketQuota::can_spare(opening->join->fd()))
            throw Error(EMFILE, too_many);
    } catch (const std::exception& error) {
        openings_.erase(opening);
        give_up(path, ticket.use, error.what());
    }
}

void StripedOutput::give_up(PathId path, Use use, std::string_view cause)
{
    log::info(concat("cannot add a subflow to ", paths_.address(path).text(), ": ", cause));
    // With no map, no path can be used.
    for (PathId other = 0; other < paths_.path_count(); ++other) {
        if (other == path || (use == Use::map && extras_wanted(other) > 0))
            paths_.on_unreachable(other, Clock::now());
    }
}

void StripedOutput::on_joined(std::list<Opening>::iterator opening, Fd socket)
{
    const PathId path = opening->path;
    const JoinTicket ticket = opening->ticket;
    openings_.erase(opening);
    try {
        if (socket && ticket.use == Use::map) {
            map_.emplace(std::move(socket), *this, sink().bytes_sent(peer()));
            sink().on_window_changed(peer());
        } else if (socket) {
            std::list<Lane> added;
            Lane& lane = added.emplace_back(ticket.subflow, path);
            map_->writer.add(lane.id, lane.socket.emplace(std::move(socket), user_, watcher_));
            lanes_.splice(lanes_.end(), added);
            sink().counters_of(peer())[Counter::subflows] += 1;
        }
    } catch (const std::exception& error) {
        give_up(path, ticket.use, error.what());
    }
    apply_plan();
    open_wanted(Clock::now());
}

// ---- Closing

// The peer reads each to its end, so only the network must be done with it.
void StripedOutput::close_unwanted()
{
    for (auto lane = lanes_.end(); lane != lanes_.begin();) {
        --lane;
        if (!lane->is_in_use && lane->socket->unacknowledged() == 0 &&
            extras_open(lane->path) > extras_wanted(lane->path)) {
            map_->writer.remove(lane->id);
            lane = lanes_.erase(lane);
        }
    }
    if (wants_extras())
        return;
    take_receipt();
    if (map_->writer.try_make_plain() && lanes_.empty() && openings_.empty() && is_delivered()) {
        map_.reset();
        sink().on_window_changed(peer());
    }
}

// ---- Showing

void StripedOutput::show_paths(Instant now)
{
    const std::chrono::duration<double> time = now - std::exchange(shown_at_, now);
    std::vector<page::Path> shown(map_ ? paths_.path_count() : 0);
    const auto add = [&](SubflowId id, const Subflow& socket, PathId path, bool is_in_use) {
        page::Path& entry = shown[path];
        entry.bytes_per_second += static_cast<std::uint64_t>(
            static_cast<double>(map_->writer.take_carried(id)) / time.count());
        if (is_in_use && entry.subflow_count++ == 0) {
            if (const std::optional<SocketAddress> own = address_by(getsockname, socket.fd()))
                entry.from.assign(own->ip.text());
            entry.to.assign(paths_.address(path).ip.text());
        }
    };
    if (map_)
        add(SubflowId::primary, primary_, PathManager::home, paths_.used(PathManager::home) > 0);
    for (const Lane& lane : lanes_)
        add(lane.id, *lane.socket, lane.path, lane.is_in_use);
    std::erase_if(shown, [](const page::Path& entry) { return entry.subflow_count == 0; });
    sink().show_paths(peer(), shown);
}

} // namespace weft::tcp
