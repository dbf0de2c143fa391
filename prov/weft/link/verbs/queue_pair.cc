#include "link/verbs/queue_pair.h"

namespace weft::verbs {

// Each queue pair but the first holds one large transfer at a time.
constexpr std::size_t later_qps_depth = 7;

QueuePair::QueuePair(QueuePairSet& qps, Rail& rail, std::size_t place, bool is_first)
    : qps_(qps), rail_(rail), place_(place), is_first_(is_first),
      depth_(std::min<std::size_t>(is_first ? deepest : later_qps_depth, rail.limits().max_qp_wr))
{
    ibv_qp_cap size{};
    size.max_send_wr = static_cast<std::uint32_t>(depth_);
    size.max_send_sge = 1;
    queue_pair_ = rail.make_queue_pair(*this, size);
    inline_size_ = std::min<std::size_t>(size.max_inline_data, Batch::longest_inline);
}

std::size_t QueuePair::room() const
{
    return qps_.has_ended() ? 0 : std::min(depth_ - (added_ - finished_), rail_.request_room());
}

std::size_t QueuePair::reserve_buffers(std::size_t wanted) const
{
    return rail_.reserve_buffers(wanted, has_finished(signalled_));
}

void QueuePair::halt()
{
    if (!queue_pair_)
        return;
    const NoCancel no_cancel;
    const std::uint32_t number = queue_pair_->qp_num;
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    if (state_ != State::connecting && queue_pair_->state == IBV_QPS_RTS &&
        ibv_modify_qp(queue_pair_.get(), &attributes, IBV_QP_STATE) == 0)
        rail_.await_last_receive(*this);
    // Some drivers drop a queue pair's entries as they destroy it, and others leave them.
    rail_.collect();
    queue_pair_.reset();
    rail_.collect();
    rail_.forget(number);
    rail_.count_requests(0, -static_cast<std::ptrdiff_t>(added_ - signalled_));
    release_through(added_);
}

// ---- Completions and events

void QueuePair::release_through(RequestNumber request)
{
    rail_.count_requests(-static_cast<std::ptrdiff_t>(request - released_), 0);
    released_ = request;
    while (!buffers_.empty() && buffers_.front()->request <= request) {
        const BufferPtr buffer{buffers_.front()};
        buffers_.remove(*buffer);
    }
}

void QueuePair::on_finished(RequestNumber request)
{
    finished_ = request;
    release_through(request);
    qps_.schedule();
}

void QueuePair::on_completion(const ibv_wc& completion, BufferPtr packet)
{
    if (completion.status != IBV_WC_SUCCESS)
        return on_error(completion, packet != nullptr);
    if (!packet)
        return on_finished(completion.wr_id);
    if (has_lost_packet_)
        return;
    const bool is_packet =
        (completion.wc_flags & IBV_WC_WITH_IMM) && completion.opcode == IBV_WC_RECV;
    if (!is_packet || !qps_.is_started_ || this != &qps_.first()) {
        has_lost_packet_ = true;
        return fail(is_packet ? "the peer sent a packet out of turn"
                              : "the peer sent something that is not a packet");
    }
    const auto header = load<PacketHeader>(&completion.imm_data);
    packet->kind = header.kind;
    packet->size = completion.byte_len;
    qps_.has_heard_ = true;
    qps_.buffers_read_ = header.buffers_read;
    qps_.arrived_.push_back(*packet.release());
    qps_.schedule();
}

void QueuePair::on_error(const ibv_wc& completion, bool is_receive)
{
    const ibv_wc_status status = completion.status;
    has_lost_packet_ |= is_receive;
    // Every request that fails makes an entry, so those before the first have succeeded.
    if (!is_receive && !std::exchange(has_failed_request_, true)) {
        is_refused_ = status == IBV_WC_REM_ACCESS_ERR;
        if (completion.wr_id > finished_ + 1)
            on_finished(completion.wr_id - 1);
    }
    // The first is memory that has been taken away. The second follows that at the other end, and
    // any error at this one.
    const bool is_fault = status != IBV_WC_REM_ACCESS_ERR && status != IBV_WC_WR_FLUSH_ERR;
    fail(is_fault ? ibv_wc_status_str(status) : no_fault);
}

void QueuePair::fail(std::string_view cause)
{
    state_ = State::failed;
    if (qps_.is_halted_)
        return;
    qps_.has_ended_ = qps_.is_started_;
    qps_.schedule();
    if (cause != no_fault)
        qps_.note_fault(&rail_, cause);
}

// ---- Batches

ibv_send_wr& QueuePair::Batch::add(ibv_wr_opcode opcode, const ibv_sge& local)
{
    ibv_send_wr& request = requests_[count_];
    pieces_[count_] = local;
    request.wr_id = ++qp_.added_;
    request.next = nullptr;
    request.sg_list = &pieces_[count_];
    request.num_sge = local.length > 0 ? 1 : 0; // To some adapters a length of 0 means 2 GiB.
    request.opcode = opcode;
    request.send_flags = 0;
    if (count_++ > 0)
        requests_[count_ - 2].next = &request;
    qp_.rail_.count_requests(1, 1);
    return request;
}

ibv_send_wr& QueuePair::Batch::add_copy(ibv_wr_opcode opcode, Cursor& from, std::size_t size)
{
    LinkCounters& counters = qp_.qps_.counters();
    if (qp_.fits_inline(size)) {
        std::byte* staged = inlined_[count_].data();
        from.read({staged, size});
        ibv_send_wr& request = add(opcode, {reinterpret_cast<std::uintptr_t>(staged),
                                            static_cast<std::uint32_t>(size), 0});
        request.send_flags = size > 0 ? IBV_SEND_INLINE : 0;
        counters[Counter::inlined] += 1;
        return request;
    }
    BufferPtr buffer = qp_.rail_.take_buffer();
    from.read({buffer->data, size});
    ibv_send_wr& request = add(opcode, buffer->first(size));
    buffer->request = request.wr_id;
    qp_.buffers_.push_back(*buffer.release());
    signal(); // Other peers need the buffer.
    counters[Counter::copied_bytes] += size;
    return request;
}

void QueuePair::Batch::move(ibv_wr_opcode direction, const ibv_sge& local, std::uint64_t address,
                            std::uint32_t key)
{
    add(direction, local).wr.rdma = {address, key};
    signal();
}

QueuePair::Batch::~Batch()
{
    if (count_ == 0)
        return;
    const std::size_t unsignalled = qp_.added_ - qp_.signalled_;
    if (is_signalled_ || unsignalled > qp_.depth_ / 4 || !qp_.rail_.may_leave_unsignalled()) {
        requests_[count_ - 1].send_flags |= IBV_SEND_SIGNALED;
        qp_.signalled_ = qp_.added_;
        qp_.rail_.count_requests(0, -static_cast<std::ptrdiff_t>(unsignalled));
    }
    LinkCounters& counters = qp_.qps_.counters();
    counters[Counter::work_requests] += count_;
    counters[Counter::writes] += 1;

    const NoCancel no_cancel; // Drivers that work in software make a system call.
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(qp_.queue_pair_.get(), requests_.data(), &refused) != 0) [[unlikely]]
        qp_.fail("it refuses work requests");
}

// ---- Sets

QueuePairSet::~QueuePairSet()
{
    halt();
    while (take_packet()) {
    }
    ready_list_.exclude(*this);
}

QueuePair& QueuePairSet::add(Rail& rail, std::size_t place, bool is_first)
{
    const auto later =
        std::ranges::find_if(all_, [&](const auto& qp) { return qp->place() >= place; });
    if (later != all_.end() && (*later)->place() == place)
        throw Error(EISCONN, "that rail is connected already");
    return **all_.insert(later, std::make_unique<QueuePair>(*this, rail, place, is_first));
}

void QueuePairSet::start(const Rails& places)
{
    const auto is_unwanted = [&](const auto& qp) { return !places[qp->place()].get(); };
    // First, since halting one may collect completions of the others.
    for (const auto& qp : all_) {
        if (is_unwanted(qp))
            qp->halt();
    }
    std::erase_if(all_, is_unwanted);
    const auto wanted =
        std::ranges::count_if(places, [](auto& rail) { return rail.get().has_value(); });
    if (all_.empty() || std::ssize(all_) != wanted)
        throw Error(ECONNABORTED, "it has connected by verbs to something else");

    // The queue pairs need librdmacm no more, and hanging up is safest while the network works.
    for (const auto& qp : all_)
        qp->cm_id.reset();
    is_started_ = true;
    has_ended_ = std::ranges::any_of(
        all_, [](const auto& qp) { return qp->state() != QueuePair::State::connected; });
    if (!has_ended_)
        fault_.clear();
    schedule();
}

BufferPtr QueuePairSet::take_packet()
{
    BufferPtr packet{arrived_.front()};
    if (packet)
        arrived_.remove(*packet);
    return packet;
}

void QueuePairSet::halt()
{
    has_ended_ = true;
    if (std::exchange(is_halted_, true))
        return;
    for (const auto& qp : all_)
        qp->halt();
    schedule();
}

void QueuePairSet::note_fault(const Rail* rail, std::string_view cause)
{
    try {
        if (!is_started_ || fault_.empty())
            append_item(fault_, concat(rail ? rail->adapter().text() + ": " : "", cause), "; ");
    } catch (const std::bad_alloc&) {
        fault_ = "no memory"; // which needs none
    }
}

} // namespace weft::verbs
