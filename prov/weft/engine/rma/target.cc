#include "engine/rma/target.h"

#include "mem/device/device_buffer.h"

namespace weft {
namespace {

constexpr std::size_t most_long_reads = reply_window / long_read_cost;

std::uint64_t data_flag(const FramePrefix& prefix)
{
    return prefix.flags & frame_flag::has_data ? FI_REMOTE_CQ_DATA : 0;
}

// Makes the request take only the bytes of the layout that it has listed.
std::shared_ptr<const Layout> apply_layout(RmaTargetOp& op)
{
    const std::span dimensions{op.dimensions};
    auto layout = std::make_shared<const Layout>(dimensions.back().count,
                                                 dimensions.first(dimensions.size() - 1));
    if (op.atomic || op.range_count != 1 || layout->span() != op.ranges[0].size ||
        layout->size() == 0)
        throw Error(FI_EIO, "it sent a layout that does not fit its request");
    op.size = layout->size();
    return layout;
}

Cursor memory_of(const RmaTargetOp& op)
{
    if (op.generic)
        return Cursor{BufferView::of(*op.generic, op.size)};
    return Cursor{{op.memory(), op.size}};
}

// Each piece of an op that has been located, with its device.
std::vector<device::Piece> device_pieces_of(const RmaTargetOp& op)
{
    std::vector<device::Piece> pieces;
    const iovec* next = op.pieces.data();
    for (std::size_t i = 0; i < op.range_count; ++i) {
        for (std::uint64_t left = op.ranges[i].size; left > 0; left -= next++->iov_len)
            pieces.push_back({*next, op.regions[i]->device()});
    }
    return pieces;
}

bool reaches_device(const RmaTargetOp& op)
{
    return std::ranges::any_of(op.used_regions(),
                               [](const Region* region) { return region->device() != nullptr; });
}

// Null if its pieces will do.
std::unique_ptr<GenericDatatype> generic_for(const RmaTargetOp& op,
                                             std::shared_ptr<const Layout> layout)
{
    if (!layout)
        return reaches_device(op) ? device::buffer_of(device_pieces_of(op)) : nullptr;
    std::byte* first = static_cast<std::byte*>(op.pieces[0].iov_base) + layout->before();
    if (const auto& device = op.regions[0]->device())
        return std::make_unique<device::DeviceBuffer>(
            device, device::Placement{first, op.size, std::move(layout)});
    return std::make_unique<StridedMemory>(std::move(layout), first);
}

// For an atomic: `apply` is given each piece's cells on the host. Returns false if a copy has
// failed.
bool try_apply_through_host(const RmaTargetOp& op, auto apply)
try {
    for (const device::Piece& piece : device_pieces_of(op)) {
        const MutableBytes cells{static_cast<std::byte*>(piece.memory.iov_base),
                                 piece.memory.iov_len};
        if (piece.device)
            piece.device->update(cells, op.atomic->modifies(), apply);
        else
            apply(cells);
    }
    return true;
} catch (const device::Fault&) {
    return false;
}

// Once for each region, however many ranges lie in it.
void count_on_regions(const RmaTargetOp& op)
{
    const std::span regions = op.used_regions();
    for (std::size_t first = 0; first < regions.size(); ++first) {
        const Region* region = regions[first];
        if (&*std::ranges::find(regions, region) != &regions[first])
            continue;
        std::uint64_t size = 0;
        for (std::size_t i = first; i < regions.size(); ++i)
            size += regions[i] == region ? op.ranges[i].size : 0;
        region->count(op.rights, op.dimensions.empty() ? size : op.size);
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

RmaTargetOp& Target::op_for(Peer& peer)
{
    if (!peer.target.request_) {
        peer.target.request_ = &ops_.make(peer);
        active_.push_back(*peer.target.request_);
    }
    return *peer.target.request_;
}

void Target::on_range(Peer& peer, const RangeFrame& frame)
{
    RmaTargetOp& op = op_for(peer);
    if (op.range_count == range_limit)
        throw Error(FI_EIO, "it listed more than ", range_limit, " ranges");
    if (frame.range.size > max_message_size - op.size)
        throw Error(FI_EIO, "it asked for more than ", max_message_size, " bytes");
    op.ranges[op.range_count++] = frame.range;
    op.size += frame.range.size;
}

void Target::on_dimension(Peer& peer, const DimensionFrame& frame)
{
    std::vector<Dimension>& dimensions = op_for(peer).dimensions;
    if (dimensions.size() > Layout::most_dimensions)
        throw Error(FI_EIO, "it listed more than ", Layout::most_dimensions, " dimensions");
    dimensions.push_back({frame.count, frame.stride});
}

// `range` counts only if none has been listed.
RmaTargetOp& Target::begin(Peer& peer, std::uint32_t id, const Range& range, std::uint64_t flags)
{
    if (!peer.target.request_)
        on_range(peer, {{FrameType::range}, range});
    RmaTargetOp& op = *peer.target.request_;
    op.id = id;
    op.flags = flags;
    op.rights = flags & (FI_REMOTE_READ | FI_REMOTE_WRITE);
    return op;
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

void Target::locate(RmaTargetOp& op)
{
    const std::shared_ptr<const Layout> layout = op.dimensions.empty() ? nullptr : apply_layout(op);
    if (!table_)
        op.denial = Denial::endpoint_closed;
    else if (op.rights & ~rights_)
        op.denial = Denial::not_a_target;
    else if ((op.flags & FI_REMOTE_CQ_DATA) && !has_queue_)
        op.denial = Denial::no_queue;

    iovec* end = op.pieces.data();
    for (std::size_t i = 0; i < op.range_count && op.denial == Denial::none; ++i) {
        const iovec* first = end;
        Region* region = find_region(op.ranges[i].key);
        op.regions[i] = region;
        op.denied_range = i;
        op.denial = region ? region->locate(op.ranges[i], op.rights, end) : Denial::unknown_key;
        for (; op.atomic && first != end; ++first) {
            if (!op.atomic->fits(first->iov_base, first->iov_len))
                op.denial = Denial::misaligned;
        }
    }
    if (layout && op.denial == Denial::none && end - op.pieces.data() != 1)
        op.denial = Denial::scattered;
    if (op.denial != Denial::none)
        return;

    op.region_count = op.range_count;
    op.piece_count = end - op.pieces.data();
    op.generic = generic_for(op, layout);
    for (std::size_t i = 0; i < op.range_count && op.peer.direct_path; ++i)
        share(*op.peer.direct_path, op.ranges[i].key, *op.regions[i]);
}

// No counter would hear of a direct access.
void Target::share(DirectPath& path, std::uint64_t key, const Region& region) const
{
    const BufferView memory = region.memory();
    if (memory.pieces.size() != 1 || memory.size == 0 || region.device() || region.read_counter ||
        region.write_counter || reporter_.counts(FI_REMOTE_READ) ||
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
    RmaTargetOp& op = begin(peer, frame.id, {frame.address, frame.prefix.body_size, frame.key},
                            FI_RMA | FI_REMOTE_WRITE | data_flag(frame.prefix));
    op.data = frame.data;
    locate(op);
    if (op.denial == Denial::none)
        op.cursor = memory_of(op);
    return op;
}

void Target::on_long_write(Peer& peer, const LongWriteFrame& frame)
{
    RmaTargetOp& op = begin(peer, frame.id, {}, FI_RMA | FI_REMOTE_WRITE | data_flag(frame.prefix));
    op.data = frame.data;
    locate(op);
    const std::size_t head = frame.prefix.body_size;
    if (frame.loan.size != op.size || head > op.size)
        throw Error(FI_EIO, "it lent ", frame.loan.size, " bytes for a write of ", op.size);
    TargetState& state = peer.target;
    if (state.long_write_count_ == most_updates)
        throw Error(FI_EIO, "it started more than ", most_updates, " long writes at once");
    peer.answers.add(sizeof(FinFrame), peer.outbox);

    LoanTicket loan = frame.loan;
    if (op.range_count > 1)
        loan.memory = {}; // They may overlap, and only the stream lands them in order.
    const Cursor memory = op.denial == Denial::none ? memory_of(op) : Cursor{};
    op.fetch = &fetcher_.start(peer, {PayloadKind::write, loan, memory, head, true},
                               [this, &op](const DenialFrame*) { end_write(op); });
    state.request_ = nullptr;
    state.long_writes_.push_back(op);
    ++state.long_write_count_;
}

void Target::on_read(Peer& peer, const ReadFrame& frame)
{
    RmaTargetOp& op = begin(peer, frame.id, frame.range, FI_RMA | FI_REMOTE_READ);
    locate(op);
    if (op.generic && op.size <= snapshot_max && op.generic->load())
        op.denial = Denial::device_fault;
    if (op.denial != Denial::none)
        return deny(op);
    if (op.size <= snapshot_max)
        return reply(op, memory_of(op));
    lend(op);
}

RmaTargetOp& Target::on_atomic(Peer& peer, const AtomicFrame& frame)
{
    const bool fetches = frame.prefix.flags & frame_flag::fetches;
    const AtomicOperation* atomic = find_atomic(frame.datatype, frame.op);
    if (!atomic || (!fetches && !atomic->has_form(AtomicForm::base))) {
        throw Error(FI_EIO, "it asked for atomic operation ", frame.op, " on datatype ",
                    frame.datatype);
    }
    RmaTargetOp& op =
        begin(peer, frame.id, {frame.address, frame.size, frame.key},
              FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE) | data_flag(frame.prefix));
    const std::size_t body_size = frame.prefix.body_size;
    if (op.size > range_limit * snapshot_max || body_size != op.size * atomic->inputs)
        throw Error(FI_EIO, "it sent ", body_size, " bytes for an atomic on ", op.size);

    op.data = frame.data;
    op.atomic = atomic;
    op.rights |= atomic->modifies() ? FI_REMOTE_WRITE : 0;
    op.inputs = {op.small_inputs.data(), body_size};
    if (body_size > op.small_inputs.size()) {
        op.large_inputs = std::make_unique_for_overwrite<std::byte[]>(body_size);
        op.inputs.iov_base = op.large_inputs.get();
    }
    op.cursor = Cursor{{{&op.inputs, 1}, body_size}};
    return op;
}

void Target::on_body_end(Peer& peer)
{
    RmaTargetOp& op = *peer.target.request_;
    if (!op.atomic)
        return end_write(op);
    locate(op);
    op.denial == Denial::none ? run_atomic(op) : deny(op);
}

void Target::end_write(RmaTargetOp& op)
{
    if (op.generic && op.generic->flush() && op.denial == Denial::none)
        op.denial = Denial::device_fault;
    op.denial == Denial::none ? finish(op) : deny(op);
}

void Target::run_atomic(RmaTargetOp& op)
{
    const AtomicOperation& atomic = *op.atomic;
    const bool fetches = op.flags & FI_REMOTE_READ;
    if (fetches && fetched_.size() < op.size)
        fetched_.resize(op.size);

    const auto* inputs = static_cast<const std::byte*>(op.inputs.iov_base);
    std::size_t done = 0;
    const auto apply = [&](MutableBytes cells) {
        atomic.apply({.cells = cells.data(),
                      .operands = atomic.inputs > 0 ? inputs + done : nullptr,
                      .compares = atomic.inputs > 1 ? inputs + op.size + done : nullptr,
                      .results = fetches ? fetched_.data() + done : nullptr,
                      .size = cells.size()});
        done += cells.size();
    };
    if (!op.generic) {
        for (const iovec& piece : op.memory())
            apply({static_cast<std::byte*>(piece.iov_base), piece.iov_len});
    } else if (!try_apply_through_host(op, apply)) {
        op.denial = Denial::device_fault;
        return deny(op);
    }
    if (!fetches)
        return finish(op);
    const iovec results{fetched_.data(), op.size};
    reply(op, Cursor{{{&results, 1}, op.size}});
}

// ---- Answers

void Target::reply(RmaTargetOp& op, Cursor body)
{
    Peer& peer = op.peer;
    peer.answers.add(snapshot_cost(op.size), peer.outbox);
    peer.outbox.append(bytes_of(ReplyFrame{prefix_for(FrameType::reply, op.size), op.id}), body);
    ready_list_.add_urgent(peer);
    finish(op);
}

void Target::lend(RmaTargetOp& op)
{
    Peer& peer = op.peer;
    TargetState& state = peer.target;
    if (state.long_read_count_ == most_long_reads)
        throw Error(FI_EIO, "it started more than ", most_long_reads, " long reads at once");
    peer.answers.add(long_read_cost, peer.outbox);
    lender_.reserve(peer);
    op.loan = &lender_.lend(peer, LongReplyFrame{{FrameType::long_reply}, op.id},
                            {PayloadKind::reply, memory_of(op)},
                            Lender::head_for(peer, PayloadKind::reply, op.size),
                            [this, &op](Loan::Event event) { on_loan_event(op, event); });
    state.request_ = nullptr;
    state.long_reads_.push_back(op);
    ++state.long_read_count_;
    ready_list_.add_urgent(peer);
}

void Target::on_loan_event(RmaTargetOp& op, Loan::Event event)
{
    if (event == Loan::Event::taken)
        return;
    // At the FIN, since what the peer sends next may ask about it.
    if (!std::exchange(op.is_over, true)) {
        --op.peer.target.long_read_count_;
        if (event == Loan::Event::returned ? op.loan->is_cut_short
                                           : event == Loan::Event::cut_short)
            op.peer.count(Counter::denied) += 1;
        else
            report(op);
    }
    if (event != Loan::Event::returned)
        destroy(op);
}

void Target::finish(RmaTargetOp& op)
{
    report(op);
    destroy(op);
}

void Target::report(const RmaTargetOp& op) const
{
    const bool has_entry = op.flags & FI_REMOTE_CQ_DATA;
    reporter_.succeed({nullptr, op.flags, op.size, nullptr, op.data, 0},
                      op_flag::has_counter | (has_entry ? FI_COMPLETION : 0), op.size,
                      op.peer.reported_as);
    count_on_regions(op);
    op.peer.count(Counter::served) += 1;
}

void Target::deny(RmaTargetOp& op)
{
    Peer& peer = op.peer;
    if (!peer.closing.is_output_closed)
        peer.answers.add(sizeof(DenialFrame), peer.outbox);
    ready_list_.answer(
        peer, DenialFrame{{FrameType::denial}, op.ranges[op.denied_range], op.id, op.denial});
    peer.count(Counter::denied) += 1;
    destroy(op);
}

void Target::destroy(RmaTargetOp& op)
{
    TargetState& state = op.peer.target;
    if (state.request_ == &op) {
        state.request_ = nullptr;
    } else {
        List<RmaTargetOp>::remove(op);
        (op.loan ? state.long_read_count_ : state.long_write_count_) -= op.is_over ? 0 : 1;
    }
    active_.remove(op);
    ops_.destroy(op);
}

// ---- Letting go of regions

// The op stays until its peer is done with it.
void Target::take_back(RmaTargetOp& op, Denial cause)
{
    if (op.loan) {
        try {
            Lender::revoke(*op.loan, cause, op.ranges[op.denied_range]);
        } catch (const device::Fault&) {
            ready_list_.add_urgent(op.peer); // Its link gets the same fault, which ends it.
        }
        // It will succeed, when the regions may be gone.
        if (op.loan->is_all_in_stream() && !op.is_over)
            count_on_regions(op);
    } else {
        // A write. The rest of its payload goes nowhere, and the denial follows that.
        op.denial = cause;
        op.cursor = {};
        if (op.fetch)
            fetcher_.discard(*op.fetch);
    }
    if (op.generic)
        op.generic->flush();
    op.region_count = op.piece_count = 0;
}

// The application may have seen those bytes and changed them, so they must not land again.
void Target::on_placement_broken(Peer& peer)
{
    peer.target.long_writes_.for_each([&](RmaTargetOp& write) {
        if (write.fetch->ranges_on_path > 0)
            take_back(write, Denial::interrupted);
    });
}

void Target::revoke(std::uint64_t key, const Region& region)
{
    // The key may be another region's by now, which will then be borrowed again.
    borrowed_.erase(key);
    recent_ = {};
    active_.for_each([&](RmaTargetOp& op) {
        const std::span used = op.used_regions();
        if (const auto found = std::ranges::find(used, &region); found != used.end()) {
            op.denied_range = found - used.begin();
            take_back(op, Denial::region_closed);
        }
    });
}

void Target::close()
{
    table_ = nullptr;
    borrowed_.clear();
    recent_ = {};
    active_.for_each([&](RmaTargetOp& op) {
        if (op.region_count > 0)
            take_back(op, Denial::endpoint_closed);
    });
}

void Target::on_ended(Peer& peer)
{
    for (const List<RmaTargetOp>* ops : {&peer.target.long_reads_, &peer.target.long_writes_})
        ops->for_each([&](RmaTargetOp& op) { destroy(op); });
    if (peer.target.request_)
        destroy(*peer.target.request_);
}

} // namespace weft
