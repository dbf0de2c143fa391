// Building work requests, and posting a list of them with one doorbell.
#include "link/verbs/queue_pair.h"

namespace weft::verbs {

ibv_send_wr& QueuePair::Batch::add(ibv_wr_opcode opcode, const ibv_sge& local)
{
    if (count_ == longest)
        post();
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

ibv_send_wr& QueuePair::Batch::add_copy(ibv_wr_opcode opcode, Bytes prefix, Cursor& from,
                                        std::size_t size)
{
    LinkCounters& counters = qp_.owner_.counters();
    const auto total = static_cast<std::uint32_t>(prefix.size() + size);
    ibv_send_wr* request = nullptr;
    std::byte* copy = nullptr;
    if (total <= qp_.inline_size_) {
        request = &add(opcode, {0, total, 0});
        copy = inlined_[count_ - 1].data();
        request->sg_list->addr = reinterpret_cast<std::uintptr_t>(copy);
        request->send_flags = total > 0 ? IBV_SEND_INLINE : 0;
        counters[Counter::inlined] += 1;
    } else {
        PacketBuffer& buffer = *qp_.rail_.buffers().take().release();
        request = &add(opcode, buffer.first(total));
        copy = buffer.data;
        buffer.posted_at = request->wr_id;
        qp_.buffers_.push_back(buffer);
        signal(); // Other peers need the buffer.
        counters[Counter::copied_bytes] += size;
    }
    from.read({std::ranges::copy(prefix, copy).out, size});
    return *request;
}

void QueuePair::Batch::send(PacketKind kind, Cursor& from, std::size_t size)
{
    if (qp_.credits_.owed() > 0)
        qp_.cover_credits();
    const PacketHeader header = qp_.credits_.spend(kind);
    if (qp_.prefix_size_ > 0)
        add_copy(IBV_WR_SEND, bytes_of(header), from, size);
    else
        add_copy(IBV_WR_SEND_WITH_IMM, {}, from, size).imm_data =
            std::bit_cast<std::uint32_t>(header);
}

void QueuePair::Batch::send(PacketKind kind, Bytes body)
{
    const iovec piece{const_cast<std::byte*>(body.data()), body.size()};
    Cursor from{{{&piece, 1}, body.size()}};
    send(kind, from, body.size());
}

void QueuePair::Batch::write_copy(Cursor& from, std::size_t size, std::uint64_t address,
                                  std::uint32_t key)
{
    add_copy(IBV_WR_RDMA_WRITE, {}, from, size).wr.rdma = {address, key};
    signal();
}

void QueuePair::Batch::move(ibv_wr_opcode direction, const ibv_sge& local, std::uint64_t address,
                            std::uint32_t key)
{
    ibv_send_wr& request = add(direction, local);
    request.wr.rdma = {address, key};
    signal();
    if (qp_.iwarp_ && direction == IBV_WR_RDMA_READ) {
        request.send_flags = IBV_SEND_SIGNALED;
        qp_.iwarp_->reads.push_back(request.wr_id);
    }
}

void QueuePair::Batch::update(const DirectAtomic& atomic, const ibv_sge& result,
                              std::uint64_t address, std::uint32_t key)
{
    add(atomic.compare ? IBV_WR_ATOMIC_CMP_AND_SWP : IBV_WR_ATOMIC_FETCH_AND_ADD, result)
        .wr.atomic = {address, atomic.compare.value_or(atomic.operand),
                      atomic.compare ? atomic.operand : 0, key};
    signal();
}

void QueuePair::Batch::flush()
{
    move(IBV_WR_RDMA_READ, qp_.control_.page->local(qp_.words().local.flushed),
         qp_.peers_.readable_address, qp_.peers_.readable_key);
}

void QueuePair::Batch::bind(ibv_mw& window, std::uint32_t key, const ibv_mw_bind_info& memory)
{
    ibv_send_wr& request = add(IBV_WR_BIND_MW);
    request.imm_data = 0;
    request.bind_mw = {&window, key, memory};
    binds_ = true;
    signal();
}

void QueuePair::Batch::invalidate(std::uint32_t key)
{
    add(IBV_WR_LOCAL_INV).invalidate_rkey = key;
    signal();
}

void QueuePair::Batch::post()
{
    if (count_ == 0)
        return;
    const std::span requests{requests_.data(), std::exchange(count_, 0)};
    const std::size_t unsignalled = qp_.added_ - qp_.signalled_;
    if (is_signalled_ || unsignalled > qp_.depth_ / 4 || !qp_.rail_.may_leave_unsignalled()) {
        requests.back().send_flags |= IBV_SEND_SIGNALED;
        qp_.signalled_ = qp_.added_;
        qp_.rail_.count_requests(0, -static_cast<std::ptrdiff_t>(unsignalled));
    }
    LinkCounters& counters = qp_.owner_.counters();
    counters[Counter::work_requests] += requests.size();
    counters[Counter::writes] += 1;

    const NoCancel no_cancel; // Drivers that work in software make a system call.
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(qp_.queue_pair_.get(), requests.data(), &refused) != 0) [[unlikely]]
        qp_.fail("it refuses work requests");
    // Drivers find the window by its old key, and leave this to the caller.
    for (const ibv_send_wr& request : binds_ ? requests : requests.first(0)) {
        if (request.opcode == IBV_WR_BIND_MW)
            request.bind_mw.mw->rkey = request.bind_mw.rkey;
    }
}

} // namespace weft::verbs
