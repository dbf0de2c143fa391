#include "link/verbs/queue_pair.h"

#include "wire/name.h"

namespace weft::verbs {
namespace {

// Drivers round one more than these up to a power of two. The first is what a quiet peer costs.
constexpr std::size_t starter_depth = 31;
constexpr std::size_t full_depth = 127;
// Each credit pins a buffer for this peer alone.
constexpr std::uint32_t first_unshared_window = 8;
constexpr std::size_t sinks_per_slab = 16;
// A suspension is a write and a read. They have no number, since another thread may post them.
constexpr std::size_t suspension_requests = 2;
constexpr RequestNumber unnumbered = 0;

std::uint32_t first_window_on(Rail& rail, QpRole role)
{
    if (role == QpRole::stripe)
        return Credits::smallest_window;
    return rail.shared_receives() ? rail.shared_receives()->first_window() : first_unshared_window;
}

} // namespace

QueuePair::QueuePair(QueuePairOwner& owner, Rail& rail, std::size_t place, QpRole role)
    : owner_(owner), rail_(rail), place_(place), role_(role), recoveries_(rail.recoveries()),
      depth_(std::min<std::size_t>(role == QpRole::starter ? starter_depth : full_depth,
                                   rail.limits().max_qp_wr)),
      prefix_size_(rail.is_iwarp() ? sizeof(PacketHeader) : 0),
      first_window_(first_window_on(rail, role)), credits_(first_window_)
{
    if (rail.is_iwarp())
        (iwarp_ = std::make_unique<Iwarp>(rail.domain()))->reads.reserve(depth_);
    ibv_qp_cap size{};
    size.max_send_wr = static_cast<std::uint32_t>(depth_);
    size.max_send_sge = 1;
    if (!rail.shared_receives()) {
        size.max_recv_wr = role == QpRole::main ? Credits::largest_window : first_window_;
        size.max_recv_sge = 1;
    }
    queue_pair_ = rail.make_queue_pair(*this, size);
    inline_size_ = std::min<std::size_t>(size.max_inline_data, Batch::longest_inline);
    depth_ -= role == QpRole::starter ? suspension_requests : 0;
}

QueuePair::~QueuePair()
{
    halt();
    while (try_take_packet([](PacketKind, Bytes) {})) {
    }
    if (receives_)
        receives_->take_back(first_window_ - given_back_, credits_.window() - first_window_);
    if (own_receives_)
        rail_.release_entries(credits_.window());
    if (has_suspensions_)
        rail_.release_entries(suspension_requests);
    if (control_.page)
        rail_.domain().give_back(control_);
}

// ---- Starting and ending

CmPrivateData QueuePair::private_data(const CmTokens::Token& token)
{
    if (!control_.page)
        control_ = rail_.domain().take_slot();
    suspension_base_ = load<std::uint64_t>(make_secret().data());
    words().suspensions[control_.index] = suspension_base_;
    forget_echo();
    CmPrivateData data{};
    data.token = token;
    control_.page->describe(control_.index, data);
    data.suspension_base = suspension_base_;
    data.credits = first_window_;
    data.role = role_;
    data.is_relaxed = rail_.domain().is_relaxed_only();
    return data;
}

void QueuePair::prepare()
{
    if (receives_)
        return;
    ReceiveQueue* receives = rail_.shared_receives();
    if (!receives) {
        auto own = std::make_unique<ReceiveQueue>(rail_.domain(), *queue_pair_);
        if (!rail_.try_reserve_entries(first_window_))
            throw Error(ENOSPC, "its completion queue has no room for another peer");
        receives = (own_receives_ = std::move(own)).get();
    }
    receives->promise(first_window_, role_ == QpRole::main);
    receives_ = receives;
    receives_->replenish(true);
}

void QueuePair::learn(const CmPrivateData& peers)
{
    credits_.start_with(peers.credits);
    peers_ = peers;
}

void QueuePair::on_established()
{
    state_ = State::open;
    if (!may_send(0))
        throw Error(ENOBUFS, "it has no room for a first packet");
    Batch batch{*this};
    batch.send(PacketKind::credit);
    batch.signal();
    owner_.on_open();
}

void QueuePair::stop()
{
    if (std::exchange(is_stopped_, true))
        return;
    const NoCancel no_cancel;
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    // On iWARP it is the kernel that has made it ready.
    const bool was_ready = queue_pair_->state == IBV_QPS_RTS || rail_.is_iwarp();
    if (was_ready && ibv_modify_qp(queue_pair_.get(), &attributes, IBV_QP_STATE) == 0)
        rail_.await_last_receive(*this);
}

void QueuePair::halt()
{
    if (!queue_pair_)
        return;
    stop();
    const std::uint32_t number = queue_pair_->qp_num;
    // Some drivers drop a queue pair's entries as they destroy it, and others leave them.
    rail_.collect();
    queue_pair_.reset();
    rail_.collect();
    rail_.forget(number);
    rail_.count_requests(0, -static_cast<std::ptrdiff_t>(added_ - signalled_));
    release_through(added_);
    state_ = State::failed;
}

[[gnu::noinline]] void QueuePair::fail(std::string_view cause)
{
    const bool was_open = std::exchange(state_, State::failed) == State::open;
    // iWARP reports the peer's refusal or hangup as it does a fault. The next handshake will tell.
    if (!is_stopped_)
        owner_.on_failure(*this, was_open, was_open && rail_.is_iwarp() ? no_fault : cause);
}

// ---- Room and credit

bool QueuePair::suffices(bool is_enough) const
{
    if (!is_enough && role_ == QpRole::starter)
        owner_.on_shortage(*this);
    return is_enough;
}

bool QueuePair::has_room_for(std::size_t requests) const
{
    return state_ == State::open && !owner_.has_ended() &&
           suffices(added_ - finished_ + requests <= depth_) && requests <= rail_.request_room();
}

bool QueuePair::has_credit() const
{
    return suffices(credits_.may_send());
}

bool QueuePair::may_send(std::size_t size) const
{
    return has_credit() && has_room_for(1) && may_copy(prefix_size_ + size);
}

bool QueuePair::may_copy(std::size_t size, std::size_t count) const
{
    return size <= inline_size_ || rail_.reserve_buffers(count, has_finished(signalled_)) == count;
}

bool QueuePair::reserve_sinks(std::size_t count)
{
    if (!iwarp_)
        return rail_.reserve_buffers(count, has_finished(signalled_)) == count;
    BufferPool& sinks = iwarp_->sinks;
    return sinks.available() >= count || (sinks.size() == 0 && sinks.try_grow(sinks_per_slab));
}

void QueuePair::widen_window()
{
    const std::uint32_t more = credits_.take_demand();
    if (more == 0 || role_ != QpRole::main || (own_receives_ && !rail_.try_reserve_entries(more)))
        return;
    if (receives_->try_promise_more(more))
        credits_.widen(more);
    else if (own_receives_)
        rail_.release_entries(more);
}

void QueuePair::on_stream_left()
{
    if (own_receives_)
        return;
    given_back_ = first_window_ - Credits::smallest_window;
    receives_->take_back(given_back_, 0);
}

void QueuePair::cover_credits()
{
    try {
        receives_->replenish(false);
    } catch (const Error& error) {
        fail(error.what());
    }
}

bool QueuePair::owes_packet() const
{
    return credits_.owes_update() || (role_ == QpRole::main && added_ == 0);
}

bool QueuePair::send_credits()
{
    if (state_ != State::open)
        return true;
    widen_window();
    if (owes_packet() && may_send(0))
        Batch{*this}.send(PacketKind::credit);
    return !owes_packet();
}

// ---- Suspensions

bool QueuePair::try_enable_suspensions()
{
    return has_suspensions_ = has_suspensions_ || rail_.try_reserve_entries(suspension_requests);
}

void QueuePair::post_suspension(std::uint64_t number) const noexcept
{
    ControlPage::Words::Local& local = words().local;
    local.numbers[control_.index] = peers_.suspension_base + number;
    ibv_sge source = control_.page->local(local.numbers[control_.index]);
    ibv_sge sink = control_.page->local(local.echoes[control_.index]);
    std::array<ibv_send_wr, suspension_requests> requests{};
    for (ibv_send_wr& request : requests) {
        request.wr_id = unnumbered;
        request.num_sge = 1;
    }
    auto& [write, read] = requests;
    write.next = &read;
    write.sg_list = &source;
    write.opcode = IBV_WR_RDMA_WRITE;
    write.wr.rdma = {peers_.suspension_address, peers_.suspension_key};
    read.sg_list = &sink;
    read.opcode = IBV_WR_RDMA_READ;
    read.wr.rdma = {peers_.readable_address, peers_.readable_key};
    read.send_flags = IBV_SEND_SIGNALED;
    const NoCancel no_cancel;
    ibv_send_wr* refused = nullptr;
    ibv_post_send(queue_pair_.get(), &write, &refused); // If it fails, the echo never comes.
}

// ---- Completions and events

void QueuePair::release_through(RequestNumber request)
{
    rail_.count_requests(-static_cast<std::ptrdiff_t>(request - released_), 0);
    released_ = request;
    while (!buffers_.empty() && buffers_.front()->posted_at <= request) {
        const BufferPtr buffer{buffers_.front()};
        buffers_.remove(*buffer);
    }
}

void QueuePair::on_finished(RequestNumber request)
{
    if (iwarp_) {
        std::vector<RequestNumber>& reads = iwarp_->reads;
        if (std::ranges::binary_search(reads, request))
            reads.erase(reads.begin(), std::ranges::upper_bound(reads, request));
        iwarp_->latest_completed = std::max(iwarp_->latest_completed, request);
        request =
            std::min(iwarp_->latest_completed, reads.empty() ? UINT64_MAX : reads.front() - 1);
    }
    finished_ = request;
    release_through(request);
    owner_.schedule();
}

[[gnu::flatten]] void QueuePair::on_completion(const ibv_wc& completion, BufferPtr packet)
{
    if (completion.status != IBV_WC_SUCCESS)
        on_error(completion, packet != nullptr);
    else if (completion.wr_id == unnumbered)
        ++retired_suspensions_;
    else if (!packet)
        on_finished(completion.wr_id);
    else if (!has_lost_packet_)
        on_packet(completion, std::move(packet));
}

void QueuePair::on_packet(const ibv_wc& completion, BufferPtr packet)
{
    const bool has_header = prefix_size_ > 0 ? completion.byte_len >= prefix_size_
                                             : (completion.wc_flags & IBV_WC_WITH_IMM) != 0;
    const auto header = prefix_size_ > 0 ? load<PacketHeader>(packet->data)
                                         : std::bit_cast<PacketHeader>(completion.imm_data);
    if (!has_header || completion.opcode != IBV_WC_RECV || !credits_.try_admit(header)) {
        has_lost_packet_ = true;
        return fail("the peer sent something that is not a packet, or that has no credit");
    }
    has_heard_ = true;
    if (state_ == State::accepted) {
        state_ = State::open;
        owner_.on_open();
    }
    owner_.schedule();
    if (header.kind == PacketKind::credit)
        return credits_.on_read();
    packet->kind = header.kind;
    packet->size = static_cast<std::uint16_t>(completion.byte_len);
    arrived_.push_back(*packet.release());
}

[[gnu::noinline]] void QueuePair::on_error(const ibv_wc& completion, bool is_receive)
{
    const ibv_wc_status status = completion.status;
    has_lost_packet_ |= is_receive;
    // Every request that fails makes an entry, so those before the first have succeeded. That is
    // not so on iWARP, whose drivers may flush a read behind a later request, or not at all.
    if (!is_receive && !std::exchange(has_failed_request_, true)) {
        // irdma blames the oldest request that it has, which may have run.
        is_refused_ = status == IBV_WC_REM_ACCESS_ERR && rail_.limits().vendor_id != vendor::intel;
        if (completion.wr_id > finished_ + 1 && !rail_.is_iwarp())
            on_finished(completion.wr_id - 1);
    }
    // An access error means that memory has been taken away. A flush follows that at the other end,
    // and any error at this one.
    if (status == IBV_WC_REM_ACCESS_ERR)
        on_access_error();
    else if (status == IBV_WC_WR_FLUSH_ERR || has_outlived_an_outage())
        fail(no_fault);
    else
        fail(ibv_wc_status_str(status));
}

// If so, its error says nothing of the link, and a new queue pair is likely to work.
bool QueuePair::has_outlived_an_outage() const
{
    rail_.refresh_port_state();
    return rail_.recoveries() != recoveries_;
}

void QueuePair::on_access_error()
{
    owner_.counters()[Counter::access_errors] += 1;
    fail(no_fault);
}

} // namespace weft::verbs
