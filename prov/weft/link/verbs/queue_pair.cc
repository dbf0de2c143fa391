#include "link/verbs/queue_pair.h"

#include "link/verbs/queue_pair_set.h"

namespace weft::verbs {
namespace {

// Each holds one large transfer at a time.
constexpr std::size_t later_qps_depth = 7;

} // namespace

QueuePair::QueuePair(QueuePairSet& qp_set, Rail& rail, std::size_t place, bool is_first)
    : qp_set_(qp_set), rail_(rail), place_(place), is_first_(is_first),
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
    return qp_set_.has_ended() ? 0 : std::min(depth_ - (added_ - finished_), rail_.request_room());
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
        const Lease buffer{buffers_.front()};
        buffers_.remove(*buffer);
    }
}

void QueuePair::on_finished(RequestNumber request)
{
    finished_ = request;
    release_through(request);
    qp_set_.call_for_attention();
}

void QueuePair::on_received(Lease packet, const ibv_wc& completion)
{
    if (has_lost_packet_)
        return;
    if (!(completion.wc_flags & IBV_WC_WITH_IMM) || completion.opcode != IBV_WC_RECV)
        return reject("the peer sent something that is not a packet");
    packet->size = completion.byte_len;
    qp_set_.on_packet(*this, load<PacketHeader>(&completion.imm_data), std::move(packet));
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

void QueuePair::on_event(ibv_event_type event)
{
    if (event == IBV_EVENT_QP_LAST_WQE_REACHED)
        has_last_receive_ = true;
    else
        fail(event == IBV_EVENT_QP_ACCESS_ERR ? no_fault : ibv_event_type_str(event));
}

void QueuePair::reject(std::string_view cause)
{
    has_lost_packet_ = true;
    fail(cause);
}

void QueuePair::fail(std::string_view cause)
{
    state_ = State::failed;
    qp_set_.on_failure(*this, cause);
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
    LinkCounters& counters = qp_.qp_set_.counters();
    if (qp_.fits_inline(size)) {
        std::byte* staged = inlined_[count_].data();
        from.read({staged, size});
        ibv_send_wr& request = add(opcode, {reinterpret_cast<std::uintptr_t>(staged),
                                            static_cast<std::uint32_t>(size), 0});
        request.send_flags = size > 0 ? IBV_SEND_INLINE : 0;
        counters[Counter::inlined] += 1;
        return request;
    }
    Lease buffer = qp_.rail_.take_buffer();
    from.read({buffer->data, size});
    ibv_send_wr& request = add(opcode, buffer->first(size));
    buffer->request = request.wr_id;
    qp_.buffers_.push_back(*buffer.release());
    signal(); // Other peers need the buffer.
    counters[Counter::copied_bytes] += size;
    return request;
}

void QueuePair::Batch::send(PacketHeader header, Cursor& from, std::size_t size)
{
    add_copy(IBV_WR_SEND_WITH_IMM, from, size).imm_data = std::bit_cast<std::uint32_t>(header);
}

void QueuePair::Batch::write(Cursor& from, std::size_t size, std::uint64_t address,
                             std::uint32_t key)
{
    add_copy(IBV_WR_RDMA_WRITE, from, size).wr.rdma = {address, key};
}

void QueuePair::Batch::move(ibv_wr_opcode direction, const ibv_sge& local, std::uint64_t address,
                            std::uint32_t key)
{
    add(direction, local).wr.rdma = {address, key};
    signal();
}

void QueuePair::Batch::post()
{
    if (count_ == 0)
        return;
    QueuePair& qp = qp_;
    const std::size_t unsignalled = qp.added_ - qp.signalled_;
    if (is_signalled_ || unsignalled > qp.depth_ / 4 || !qp.rail_.may_leave_unsignalled()) {
        requests_[count_ - 1].send_flags |= IBV_SEND_SIGNALED;
        qp.signalled_ = qp.added_;
        qp.rail_.count_requests(0, -static_cast<std::ptrdiff_t>(unsignalled));
    }
    LinkCounters& counters = qp.qp_set_.counters();
    counters[Counter::work_requests] += count_;
    counters[Counter::writes] += 1;

    const NoCancel no_cancel; // Drivers that work in software make a system call.
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(qp.queue_pair_.get(), requests_.data(), &refused) != 0) [[unlikely]]
        qp.fail("it refuses work requests");
}

} // namespace weft::verbs
