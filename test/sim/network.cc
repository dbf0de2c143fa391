#include "sim/network.h"

#include "support/check.h"
#include "support/short_path.h"

namespace weft::sim {
namespace {

using Stage = End::Stage;

constexpr std::size_t most_fully_joined = 4;

std::size_t room_toward(const End& end)
{
    return end.capacity - end.unread();
}

// The sender cannot tell that a connection has broken.
void put(End& end, Bytes bytes)
{
    if (!end.is_cut)
        end.input.insert(end.input.end(), bytes.begin(), bytes.end());
}

// What a lossless link lends the engine to write a frame in.
struct Room {
    static constexpr std::size_t largest = 1_KiB;

    explicit Room(const End& writer) : reader(*writer.far) {}

    std::byte* reserve(std::size_t size)
    {
        return size <= room_toward(reader) ? storage.data() : nullptr;
    }
    static void copy(std::byte* to, const void* from, std::size_t size)
    {
        copy_bytes(to, from, size);
    }
    void commit(std::size_t size) { put(reader, {storage.data(), size}); }
    std::byte* reserve_payload(std::size_t size)
    {
        return reserve(sizeof(MessageFrame) + size) ? storage.data() + sizeof(MessageFrame)
                                                    : nullptr;
    }
    void commit_message(const MessageFrame& header, std::size_t size)
    {
        new (storage.data()) MessageFrame{header};
        commit(sizeof header + size);
    }

    End& reader;
    alignas(8) std::array<std::byte, largest> storage{};
};

bool lends_room(const End& end)
{
    return end.peer.state == PeerState::open && end.link.is_lossless;
}

// The engine must say when it has something to send: a link does not look otherwise.
bool is_on_ready_list(const End& end)
{
    return List<Peer>::is_listed(end.peer);
}

// On their way to it.
bool has_stripes(const End& end)
{
    return end.far->subflows && end.far->subflows->has_work();
}

bool has_work(const End& end)
{
    if (end.node.is_dead)
        return false;
    if (end.stage == Stage::attached)
        return end.is_cut || end.unread() > 0 || end.shortcut.under_way() > 0 ||
               end.bulk_reads.under_way() > 0 || has_stripes(end) || is_on_ready_list(end);
    return end.stage == Stage::awaiting_welcome || end.peer.state == PeerState::interrupted ||
           is_on_ready_list(end);
}

} // namespace

Node::Node(const Shape& shape, std::uint64_t seed)
    : counters(shape.node_count), engine(ready_list, shape.unexpected_max, seed, shape.backlog)
{
    engine.report_to(&completions, &completions);
    engine.target().expose(regions, FI_REMOTE_READ | FI_REMOTE_WRITE);
    for (Rank rank = 0; rank < shape.node_count; ++rank) {
        Peer& peer = peers.emplace_back(engine.outbox_blocks(), engine.no_link());
        peer.address = peer.reported_as = rank;
        peer.window = {shape.backlog.least_batch, shape.backlog.least_batch};
    }
}

Node::~Node()
{
    engine.close();
    for (Peer& peer : peers)
        engine.abandon(peer);
}

Network::Network(Random& random, const Shape& shape, Events& events)
    : random_(random), shape_(shape), events_(events),
      by_ranks_(shape.node_count * shape.node_count)
{
    for (Rank rank = 0; rank < shape.node_count; ++rank)
        nodes_.emplace_back(shape, random.any());
    for (Rank one = 0; one < size(); ++one) {
        for (Rank other = one; other < size(); ++other) {
            if (one == 0 || size() <= most_fully_joined || random.one_in(size()))
                join(one, other);
        }
    }
}

void Network::join(Rank one, Rank other)
{
    const auto add = [&](Rank rank, Rank toward) -> End& {
        const std::size_t capacity = 64 + shape_.largest / 64 + random_.up_to(3 * shape_.largest);
        End& end = ends_.emplace_back(rank, nodes_[rank], toward, capacity);
        end.index = ends_.size() - 1;
        by_ranks_[rank * size() + toward] = &end;
        return end;
    };
    End& near = add(one, other);
    near.far = one == other ? &near : &add(other, one);
    near.far->far = &near;
}

int Network::submit(End& end, const SendRequest& request)
{
    Engine& engine = end.node.engine;
    if (lends_room(end) && random_.one_in(2) &&
        engine.sender().try_send_inline(end.peer, Room{end}, request))
        return 0;
    return engine.dispatcher().submit(end.peer, request);
}

int Network::submit(End& end, const RmaRequest& request)
{
    Engine& engine = end.node.engine;
    if (lends_room(end) && random_.one_in(2) &&
        engine.initiator().try_start_inline(end.peer, Room{end}, request))
        return 0;
    return engine.dispatcher().submit(end.peer, request);
}

// ---- Time

void Network::step()
{
    ++now_;
    for (unsigned tries = 0; tries < 4 && !try_step(any_end()); ++tries) {
    }
}

void Network::settle()
{
    for (unsigned round = 0;; ++round, ++now_) {
        CHECK_LT(round, 200'000);
        bool is_busy = false;
        for (End& end : ends_)
            is_busy |= try_step(end);
        if (!is_busy && !pause())
            return;
    }
}

// As a poll set does once it finds nothing. Returns whether that has made work.
bool Network::pause()
{
    bool has_released = false;
    for (Rank rank = 0; rank < size(); ++rank) {
        ReadyList& ready_list = (*this)[rank].engine.ready_list();
        has_released |= ready_list.has_delayed_acks();
        ready_list.release_acks(true);
    }
    return has_released;
}

bool Network::try_step(End& end)
{
    if (!has_work(end))
        return false;
    const bool has_failed = end.peer.state == PeerState::failed;
    const bool can_hear = now_ >= end.stalled_until;
    if (end.peer.has_ended())
        detach(end);
    else if (end.stage == Stage::detached)
        start_connecting(end);
    else if (end.stage == Stage::attached && (!can_hear || random_.one_in(2)))
        write(end);
    else if (!can_hear)
        return true;
    else if (end.is_cut && (end.unread() == 0 || random_.one_in(4)))
        notice_break(end);
    else if (end.stage == Stage::awaiting_welcome)
        attach(end);
    else if (!end.is_cut && end.shortcut.under_way() > 0 && random_.one_in(2))
        access_directly(end);
    else if (end.bulk_reads.under_way() > 0 && random_.one_in(2))
        read_on_path(end);
    else if (has_stripes(end) && (end.unread() == 0 || random_.one_in(2)))
        move_stripes(end);
    else
        read(end);
    events_.peers_failed += !has_failed && end.peer.state == PeerState::failed ? 1 : 0;
    after_step(end);
    return true;
}

// ---- Connections

// The far end answers, and may write at once. The client goes on when it has the welcome.
void Network::start_connecting(End& end)
{
    End& far = *end.far;
    if (now_ < std::max(end.stalled_until, far.stalled_until))
        return;
    if (end.is_doomed || far.peer.has_ended())
        return give_up(end);
    if (far.stage != Stage::detached)
        return;

    end.link = far.link = choose_link(end);
    end.has_shortcut = far.has_shortcut = !end.link.is_lossless && random_.one_in(2);
    // It would follow a garbled address, which a real one leaves to the kernel or an adapter.
    end.has_bulk_path = far.has_bulk_path = !tamper && random_.one_in(2);
    for (End* side : {&end, &far}) {
        side->had_shortcut |= side->has_shortcut;
        side->bulk_reads.open(side->far->bulk_reads, random_, shape_.largest);
        side->shortcut.open(side->far->shortcut, random_);
        side->stage = Stage::awaiting_welcome;
        side->resume_at = side->far->peer.inbound.processed;
        side->input.clear();
        side->input_read = 0;
        side->is_cut = false;
        side->subflows.reset();
        if (shape_.is_striped && !end.link.is_lossless)
            side->subflows.emplace(random_, side->resume_at, shape_.largest);
    }
    attach(far);
}

void Network::give_up(End& end)
{
    if (end.peer.state == PeerState::unconnected)
        end.node.engine.on_unreachable(end.peer, "nothing answers");
    else
        end.node.engine.on_dead(end.peer, random_.pick({FI_ECONNRESET, FI_ETIMEDOUT}),
                                "it is gone");
}

LinkTraits Network::choose_link(const End& end)
{
    const std::uint64_t odds =
        shape_.lossless_odds * (end.peer.state == PeerState::unconnected ? 1 : 4);
    LinkTraits link{.is_lossless = end.far == &end || (odds != 0 && random_.one_in(odds)),
                    .copy_max = random_.up_to(shape_.largest / 4),
                    .eager_max = random_.one_in(2) ? shape_.largest : random_.up_to(shape_.largest),
                    .chunk_size =
                        16 + shape_.largest / 256 + random_.size_up_to(shape_.largest / 2),
                    .push_max = random_.size_up_to(shape_.largest),
                    .head_max = random_.one_in(3) ? 0 : random_.below(shape_.largest / 2),
                    .late_copy_max = random_.one_in(2) ? 0 : shape_.largest,
                    .copies_in_kernel = random_.one_in(2),
                    .offloads_reads = random_.one_in(2)};
    link.frames_per_ack = link.offloads_reads ? 8 : 0;
    return link;
}

void Network::attach(End& end)
{
    Engine& engine = end.node.engine;
    LinkCounters& counters = end.node.counters[end.far->rank];
    end.stage = Stage::attached;
    end.peer.set_path_window(shape_.path_window);
    end.peer.direct_path = end.has_shortcut ? &end.shortcut : nullptr;
    end.peer.bulk_path = end.has_bulk_path ? &end.bulk_reads : nullptr;
    engine.ready_list().remove(end.peer);
    if (end.peer.state == PeerState::unconnected)
        return engine.on_connected(end.peer, end.link, counters);
    count_resumption(end);
    engine.on_resumed(end.peer, end.link, counters, end.resume_at);
}

void Network::count_resumption(const End& end)
{
    const Outbox& outbox = end.peer.outbox;
    const bool goodbye_was_lost =
        end.peer.closing.is_output_closed && outbox.unsent() == 0 && end.resume_at < outbox.end();
    events_.resumptions += 1;
    events_.within_headers += end.peer.inbound.phase == Inbound::Phase::header ? 1 : 0;
    events_.within_bodies += end.peer.inbound.phase == Inbound::Phase::body ? 1 : 0;
    events_.bytes_replayed += outbox.sent() - end.resume_at;
    events_.goodbyes_replayed += goodbye_was_lost ? 1 : 0;
    events_.made_lossless += end.link.is_lossless ? 1 : 0;
}

void Network::detach(End& end)
{
    end.node.engine.ready_list().remove(end.peer);
    if (std::exchange(end.stage, Stage::detached) != Stage::detached)
        cut(*end.far);
}

void Network::cut(End& end)
{
    const std::size_t unread = end.unread();
    const std::size_t lost = random_.one_in(2) ? random_.up_to(unread) : random_.below(unread + 1);
    end.input.resize(end.input.size() - (random_.one_in(2) ? lost : unread - lost));
    end.is_cut = true;
}

void Network::notice_break(End& end)
{
    events_.direct_accesses_recalled += end.shortcut.under_way();
    events_.ranges_cut += end.bulk_reads.under_way();
    if (end.stage == Stage::awaiting_welcome)
        events_.welcomes_lost += 1;
    else if (end.is_doomed && random_.one_in(4))
        give_up(end);
    else
        end.node.engine.on_disconnected(end.peer, "its connection broke");

    // A first contact that has failed is tried again.
    const bool is_wanted = end.peer.state == PeerState::unconnected && is_on_ready_list(end);
    detach(end);
    if (is_wanted)
        end.node.engine.ready_list().add(end.peer);
}

// ---- Faults

void Network::reset(End& end)
{
    cut(end);
    cut(*end.far);
}

void Network::sever(End& end)
{
    reset(end);
    end.is_doomed = end.far->is_doomed = true;
}

void Network::kill(Rank rank)
{
    nodes_[rank].is_dead = true;
    for (End& end : ends_) {
        if (end.rank == rank)
            sever(end);
    }
}

void Network::light_fuse(std::uint64_t bytes, std::function<void(End&)> strike)
{
    fuse_ = bytes;
    strike_ = std::move(strike);
}

// ---- Bytes

void Network::write(End& end)
{
    Engine& engine = end.node.engine;
    Peer& peer = end.peer;
    if (!is_on_ready_list(end))
        return;
    if (lends_room(end) && random_.one_in(2))
        engine.try_write_ack(peer, Room{end});
    engine.stage(peer);
    if (peer.has_ended())
        return;
    if (!end.link.is_lossless && random_.one_in(2)) {
        const StreamPosition position =
            end.subflows && !end.far->is_cut ? end.subflows->transmitted() : peer.outbox.sent();
        end.transmitted = std::max(end.transmitted, position);
        engine.on_transmitted(peer, position);
        if (!peer.pending.queue.empty())
            engine.stage(peer);
    }
    if (peer.outbox.unsent() == 0) {
        if (!peer.sender.awaits_link())
            engine.ready_list().remove(peer);
        return;
    }

    std::array<iovec, 8> storage;
    const BufferView gathered =
        peer.outbox.gather(std::span{storage}.first(1 + random_.below(storage.size())));
    if (end.subflows && !end.far->is_cut)
        return engine.on_sent(peer, end.subflows->write(gathered, peer.outbox));
    Cursor unsent{gathered};
    const std::size_t room = room_toward(*end.far);
    unsent.limit_to(random_.one_in(2) ? room : random_.up_to(room));
    std::vector<std::byte> bytes(unsent.remaining());
    unsent.read(bytes);
    if (tamper)
        tamper(end.rank, bytes);
    put(*end.far, bytes);
    engine.on_sent(peer, bytes.size());
}

void Network::move_stripes(End& end)
{
    Subflows& subflows = *end.far->subflows;
    events_.bytes_striped -= subflows.bytes_beside_primary();
    events_.receipts -= subflows.receipts();
    put(end, subflows.step(room_toward(end)));
    events_.bytes_striped += subflows.bytes_beside_primary();
    events_.receipts += subflows.receipts();
}

void Network::access_directly(End& end)
{
    const Shortcut::Step step = end.shortcut.step();
    if (step == Shortcut::Step::stale) {
        reset(end);
    } else if (step == Shortcut::Step::done) {
        events_.direct_accesses += 1;
        end.node.engine.on_direct_access_done(end.peer);
    }
}

void Network::read_on_path(End& end)
{
    if (const std::optional<LoanId> loan = end.bulk_reads.take_released()) {
        events_.loans_released_late += 1;
        end.node.engine.on_loan_released(end.peer, *loan);
    } else if (const std::optional<BulkReads::Outcome> outcome = end.bulk_reads.step()) {
        ++(outcome->has_succeeded ? events_.ranges_read : events_.ranges_failed);
        end.node.engine.on_range_read(end.peer, outcome->read, outcome->has_succeeded);
    }
}

void Network::read(End& end)
{
    if (end.unread() == 0)
        return;
    std::array<iovec, iov_limit> storage;
    const BufferView destination =
        random_.one_in(2) ? end.node.engine.destination(end.peer, storage) : BufferView{};
    const std::size_t most = std::min(end.unread(), destination.size ? destination.size : SIZE_MAX);
    const std::size_t size =
        std::min(random_.one_in(2) ? most : 1 + random_.up_to(most - 1), fuse_);

    // In an allocation of their own, so that ASan sees a parser that looks past them.
    const std::byte* first = &end.input[end.input_read];
    const std::vector<std::byte> bytes(first, first + size);
    end.input_read += size;
    if (end.unread() == 0) {
        end.input.clear();
        end.input_read = 0;
    }
    hand_over(end, bytes, destination);

    if (end.far != &end && (fuse_ -= size) == 0) {
        fuse_ = UINT64_MAX;
        end.input.resize(end.input_read);
        strike_(end);
    }
}

void Network::hand_over(End& end, Bytes bytes, BufferView destination)
{
    Engine& engine = end.node.engine;
    Peer& peer = end.peer;
    std::uint64_t announced = peer.count(Counter::messages_received);
    if (destination.size > 0) {
        Cursor{destination}.write(bytes);
        engine.on_placed(peer, bytes.size());
    } else if (peer.link.is_lossless && announced % 2 == 0 &&
               test::try_short_path(engine, peer, bytes)) {
        // It has been delivered.
    } else if (bytes.size() > sizeof(MessageFrame) && bytes.size() % 2 == 1) {
        engine.on_bytes(peer, bytes.first(sizeof(MessageFrame)),
                        bytes.subspan(sizeof(MessageFrame)));
    } else if (!(lends_room(end) && Engine::may_be_request(bytes) &&
                 engine.try_serve(peer, Room{end}, bytes))) {
        engine.on_bytes(peer, bytes);
    }
    for (; announced < peer.count(Counter::messages_received); ++announced)
        on_arrival(end);
}

} // namespace weft::sim
