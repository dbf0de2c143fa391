#include "engine/rma/target.h"

#include "base/error.h"

namespace weft {
namespace {

constexpr std::size_t most_long_reads = reply_window / long_read_cost;
// So that one system call can take several.
constexpr std::size_t chunks_ahead = 4;

std::uint64_t data_flag(const FramePrefix& prefix)
{
    return prefix.flags & frame_flag::has_data ? FI_REMOTE_CQ_DATA : 0;
}

// Makes the request take only the bytes of the layout that it has listed.
std::shared_ptr<const Layout> apply_layout(RmaTargetOp& service)
{
    const std::span dimensions{service.dimensions};
    auto layout = std::make_shared<const Layout>(dimensions.back().count,
                                                 dimensions.first(dimensions.size() - 1));
    if (service.atomic || service.range_count != 1 || layout->span() != service.ranges[0].size ||
        layout->size() == 0)
        throw Error(FI_EIO, "it sent a layout that does not fit its request");
    service.size = layout->size();
    return layout;
}

Cursor memory_of(const RmaTargetOp& service)
{
    if (service.strided)
        return Cursor{BufferView::of(*service.strided, service.size)};
    return Cursor{{{service.pieces.data(), service.piece_count}, service.size}};
}

bool uses(const RmaTargetOp& service, const Region& region)
{
    const std::span regions{service.regions.data(), service.region_count};
    return std::find(regions.begin(), regions.end(), &region) != regions.end();
}

// Once for each region, however many ranges lie in it.
void count_on_regions(const RmaTargetOp& service)
{
    const std::span regions{service.regions.data(), service.region_count};
    for (std::size_t first = 0; first < regions.size(); ++first) {
        const Region* region = regions[first];
        if (&*std::find(regions.begin(), regions.end(), region) != &regions[first])
            continue;
        std::uint64_t size = 0;
        for (std::size_t i = first; i < regions.size(); ++i)
            size += regions[i] == region ? service.ranges[i].size : 0;
        region->count(service.rights, service.strided ? service.size : size);
    }
}

} // namespace

void Target::expose(RegionTable& regions, std::uint64_t rights)
{
    table_ = &regions;
    rights_ = rights;
}

void Target::report_to(Reporter reporter, bool has_queue)
{
    reporter_ = reporter;
    has_queue_ = has_queue;
}

// ---- Requests

RmaTargetOp& Target::service_for(Peer& peer)
{
    if (!peer.request) {
        peer.request = &services_.make(peer);
        active_.push_back(*peer.request);
    }
    return *peer.request;
}

void Target::on_range(Peer& peer, const RangeFrame& frame)
{
    RmaTargetOp& service = service_for(peer);
    if (service.range_count == range_limit)
        throw Error(FI_EIO, "it listed more than ", range_limit, " ranges");
    if (frame.range.size > max_message_size - service.size)
        throw Error(FI_EIO, "it asked for more than ", max_message_size, " bytes");
    service.ranges[service.range_count++] = frame.range;
    service.size += frame.range.size;
}

void Target::on_dimension(Peer& peer, const DimensionFrame& frame)
{
    std::vector<Dimension>& dimensions = service_for(peer).dimensions;
    if (dimensions.size() > Layout::most_dimensions)
        throw Error(FI_EIO, "it listed more than ", Layout::most_dimensions, " dimensions");
    dimensions.push_back({frame.count, frame.stride});
}

// `range` counts only if none has been listed.
RmaTargetOp& Target::begin(Peer& peer, std::uint32_t id, const Range& range, std::uint64_t flags)
{
    if (!peer.request)
        on_range(peer, {{FrameType::range}, range});
    RmaTargetOp& service = *peer.request;
    service.id = id;
    service.flags = flags;
    service.rights = flags & (FI_REMOTE_READ | FI_REMOTE_WRITE);
    return service;
}

Region* Target::find_region(std::uint64_t key)
{
    if (const auto found = borrowed_.find(key); found != borrowed_.end())
        return found->second;
    Region* region = table_->lend(key, *this);
    if (region)
        borrowed_.emplace(key, region);
    return region;
}

void Target::locate(RmaTargetOp& service)
{
    const std::shared_ptr<const Layout> layout =
        service.dimensions.empty() ? nullptr : apply_layout(service);
    if (!table_)
        service.denial = Denial::endpoint_closed;
    else if (service.rights & ~rights_)
        service.denial = Denial::not_a_target;
    else if ((service.flags & FI_REMOTE_CQ_DATA) && !has_queue_)
        service.denial = Denial::no_queue;

    iovec* end = service.pieces.data();
    for (std::size_t i = 0; i < service.range_count && service.denial == Denial::none; ++i) {
        const iovec* first = end;
        Region* region = find_region(service.ranges[i].key);
        service.regions[i] = region;
        service.denied_range = i;
        service.denial =
            region ? region->locate(service.ranges[i], service.rights, end) : Denial::unknown_key;
        for (; service.atomic && first != end; ++first) {
            if (!service.atomic->fits(first->iov_base, first->iov_len))
                service.denial = Denial::misaligned;
        }
    }
    if (layout && service.denial == Denial::none && end - service.pieces.data() != 1)
        service.denial = Denial::scattered;
    if (service.denial != Denial::none)
        return;

    if (layout) {
        service.strided = std::make_unique<StridedMemory>(
            layout, static_cast<std::byte*>(service.pieces[0].iov_base) + layout->before());
    }
    service.region_count = service.range_count;
    service.piece_count = end - service.pieces.data();
    for (std::size_t i = 0; i < service.range_count && service.peer.direct_path; ++i)
        share(*service.peer.direct_path, service.ranges[i].key, *service.regions[i]);
}

// No counter would hear of a direct access.
void Target::share(DirectPath& path, std::uint64_t key, const Region& region) const
{
    const BufferView memory = region.memory();
    if (memory.pieces.size() != 1 || memory.size == 0 || region.read_counter_value ||
        region.write_counter_value || reporter_.counts(FI_REMOTE_READ) ||
        reporter_.counts(FI_REMOTE_WRITE))
        return;
    const std::uint64_t rights = region.rights() & rights_;
    path.share({.key = key,
                .base = region.base(),
                .memory = {static_cast<std::byte*>(memory.pieces.front().iov_base), memory.size},
                .may_read = (rights & FI_REMOTE_READ) != 0,
                .may_write = (rights & FI_REMOTE_WRITE) != 0});
}

RmaTargetOp& Target::on_write(Peer& peer, const WriteFrame& frame)
{
    RmaTargetOp& service = begin(peer, frame.id, {frame.address, frame.prefix.body_size, frame.key},
                                 FI_RMA | FI_REMOTE_WRITE | data_flag(frame.prefix));
    service.data = frame.data;
    locate(service);
    if (service.denial == Denial::none)
        service.cursor = memory_of(service);
    return service;
}

void Target::on_read(Peer& peer, const ReadFrame& frame)
{
    RmaTargetOp& service = begin(peer, frame.id, frame.range, FI_RMA | FI_REMOTE_READ);
    locate(service);
    if (service.denial != Denial::none)
        return deny(service);
    if (service.size <= snapshot_max)
        return reply(service, memory_of(service));

    if (peer.long_read_count == most_long_reads)
        throw Error(FI_EIO, "it started more than ", most_long_reads, " long reads at once");
    peer.charge_for_answer(long_read_cost);
    service.cursor = memory_of(service);
    peer.request = nullptr;
    peer.long_reads.push_back(service);
    ++peer.long_read_count;
    ++long_reads_;
    ready_list_.add_urgent(peer);
}

RmaTargetOp& Target::on_atomic(Peer& peer, const AtomicFrame& frame)
{
    const bool fetches = frame.prefix.flags & frame_flag::fetches;
    const AtomicOperation* atomic = find_atomic(frame.datatype, frame.op);
    if (!atomic || (!fetches && !atomic->has_form(AtomicForm::base))) {
        throw Error(FI_EIO, "it asked for atomic operation ", frame.op, " on datatype ",
                    frame.datatype);
    }
    RmaTargetOp& service =
        begin(peer, frame.id, {frame.address, frame.size, frame.key},
              FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE) | data_flag(frame.prefix));
    const std::size_t body_size = frame.prefix.body_size;
    if (service.size > range_limit * snapshot_max || body_size != service.size * atomic->inputs)
        throw Error(FI_EIO, "it sent ", body_size, " bytes for an atomic on ", service.size);

    service.data = frame.data;
    service.atomic = atomic;
    service.rights |= atomic->modifies() ? FI_REMOTE_WRITE : 0;
    service.inputs = {service.small_inputs.data(), body_size};
    if (body_size > service.small_inputs.size()) {
        service.large_inputs = std::make_unique_for_overwrite<std::byte[]>(body_size);
        service.inputs.iov_base = service.large_inputs.get();
    }
    service.cursor = Cursor{{{&service.inputs, 1}, body_size}};
    return service;
}

void Target::on_body_end(Peer& peer)
{
    RmaTargetOp& service = *peer.request;
    if (service.atomic)
        locate(service);
    if (service.denial != Denial::none)
        deny(service);
    else if (service.atomic)
        run_atomic(service);
    else
        finish(service);
}

void Target::run_atomic(RmaTargetOp& service)
{
    const AtomicOperation& atomic = *service.atomic;
    const bool fetches = service.flags & FI_REMOTE_READ;
    if (fetches && fetched_.size() < service.size)
        fetched_.resize(service.size);

    const auto* inputs = static_cast<const std::byte*>(service.inputs.iov_base);
    std::size_t done = 0;
    for (const iovec& piece : std::span{service.pieces.data(), service.piece_count}) {
        atomic.apply({.cells = static_cast<std::byte*>(piece.iov_base),
                      .operands = atomic.inputs > 0 ? inputs + done : nullptr,
                      .compares = atomic.inputs > 1 ? inputs + service.size + done : nullptr,
                      .results = fetches ? fetched_.data() + done : nullptr,
                      .size = piece.iov_len});
        done += piece.iov_len;
    }
    if (!fetches)
        return finish(service);
    const iovec results{fetched_.data(), service.size};
    reply(service, Cursor{{{&results, 1}, service.size}});
}

// ---- Answers

void Target::reply(RmaTargetOp& service, Cursor body)
{
    Peer& peer = service.peer;
    peer.charge_for_answer(snapshot_cost(service.size));
    const FramePrefix prefix{.type = FrameType::reply,
                             .body_size = static_cast<std::uint32_t>(service.size)};
    peer.outbox.append(bytes_of(ReplyFrame{prefix, service.id}), body);
    ready_list_.add_urgent(peer);
    finish(service);
}

void Target::write_replies(Peer& peer)
{
    while (!peer.long_reads.empty() &&
           peer.outbox.unsent_before(peer.replies_end) < chunks_ahead * peer.link.chunk_size) {
        RmaTargetOp& read = *peer.long_reads.front();
        std::array<iovec, iov_limit> storage;
        Cursor body = read.cursor;
        body.limit_to(body.is_plain() ? body.peek(peer.link.chunk_size, storage).size
                                      : peer.link.chunk_size);
        const std::size_t size = body.remaining();
        const bool is_last = size == read.cursor.remaining();
        // A link that may have to replay needs the region until the peer has all of it.
        const bool is_confirmed = is_last && !peer.link.is_lossless;
        const FramePrefix prefix{.type = FrameType::reply,
                                 .flags = is_confirmed ? frame_flag::confirm : std::uint8_t{0},
                                 .body_size = static_cast<std::uint32_t>(size)};
        peer.outbox.append_borrowing(bytes_of(ReplyFrame{prefix, read.id}), body, &read);
        peer.replies_end = peer.outbox.end();
        read.cursor.skip(size);
        if (is_last) {
            stop_replying(read);
            read.end = peer.outbox.end();
            peer.lent_reads.push_back(read);
        }
    }
}

void Target::stop_replying(RmaTargetOp& service)
{
    List<RmaTargetOp>::remove(service);
    --service.peer.long_read_count;
    --long_reads_;
}

void Target::finish(RmaTargetOp& service)
{
    const bool has_entry = service.flags & FI_REMOTE_CQ_DATA;
    reporter_.succeed({nullptr, service.flags, service.size, nullptr, service.data, 0},
                      op_flag::tallied | (has_entry ? FI_COMPLETION : 0), service.size,
                      service.peer.reported_as);
    count_on_regions(service);
    service.peer.count(Counter::served) += 1;
    destroy(service);
}

void Target::deny(RmaTargetOp& service)
{
    Peer& peer = service.peer;
    if (!peer.said_goodbye) {
        peer.charge_for_answer(sizeof(DenialFrame));
        peer.outbox.append(bytes_of(DenialFrame{{FrameType::denial},
                                                service.ranges[service.denied_range],
                                                service.id,
                                                service.denial}));
        ready_list_.add_urgent(peer);
    }
    peer.count(Counter::denied) += 1;
    destroy(service);
}

void Target::destroy(RmaTargetOp& service)
{
    Peer& peer = service.peer;
    if (peer.request == &service)
        peer.request = nullptr;
    else if (service.end != 0)
        peer.lent_reads.remove(service);
    else
        stop_replying(service);
    active_.remove(service);
    services_.destroy(service);
}

// ---- Letting go of regions

void Target::take_back(RmaTargetOp& service, Denial cause)
{
    if (service.peer.request == &service) {
        // A write. The rest of its body goes nowhere, and the denial follows that.
        service.denial = cause;
        service.cursor = {};
        service.region_count = 0;
        return;
    }
    service.peer.outbox.stop_borrowing(&service);
    if (service.end != 0)
        return finish(service);
    service.denial = cause;
    deny(service);
}

// The application may have seen those bytes and changed them, so they must not land again.
void Target::on_landing_broken(Peer& peer)
{
    if (is_written_by(peer))
        take_back(*peer.request, Denial::interrupted);
}

bool Target::is_replying_from(const Peer& peer, Extent memory)
{
    bool is_replying = false;
    for (const List<RmaTargetOp>* reads : {&peer.lent_reads, &peer.long_reads}) {
        reads->for_each([&](const RmaTargetOp& read) {
            for (const iovec& piece : std::span{read.pieces.data(), read.piece_count})
                is_replying |= Extent::of(piece.iov_base, piece.iov_len).overlaps(memory);
        });
    }
    return is_replying;
}

void Target::revoke(std::uint64_t key, const Region& region)
{
    // The key may be another region's by now, which will then be borrowed again.
    borrowed_.erase(key);
    recent_ = {};
    active_.for_each([&](RmaTargetOp& service) {
        if (!uses(service, region))
            return;
        service.denied_range = std::find(service.regions.begin(), service.regions.end(), &region) -
                               service.regions.begin();
        take_back(service, Denial::region_closed);
    });
}

void Target::close()
{
    table_ = nullptr;
    borrowed_.clear();
    recent_ = {};
    active_.for_each([&](RmaTargetOp& service) {
        if (service.region_count > 0)
            take_back(service, Denial::endpoint_closed);
    });
}

void Target::on_ended(Peer& peer)
{
    for (const List<RmaTargetOp>* reads : {&peer.lent_reads, &peer.long_reads})
        reads->for_each([&](RmaTargetOp& read) { destroy(read); });
    if (peer.request)
        destroy(*peer.request);
}

} // namespace weft
