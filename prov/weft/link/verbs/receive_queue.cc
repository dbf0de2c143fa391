#include "link/verbs/receive_queue.h"

#include "base/log.h"
#include "link/verbs/credits.h"

namespace weft::verbs {
namespace {

constexpr std::size_t first_shared_depth = 128;
constexpr std::size_t depth_for_quiet_peers = 512;
constexpr std::size_t shared_growth = 128;
// Adapters take buffers in the order posted, so one that the whole queue has passed this often is
// no longer in it.
constexpr std::size_t laps_until_lost = 4;

} // namespace

ReceiveQueue::ReceiveQueue(const ProtectionDomain& domain, std::size_t capacity)
    : buffers_(domain), capacity_(capacity)
{
    buffers_.queue = this;
    grow(std::min(capacity / 2, first_shared_depth));
    ibv_srq_init_attr shape{nullptr, {static_cast<std::uint32_t>(capacity), 1, 0}};
    shared_.reset(made(ibv_create_srq(&domain.get(), &shape), "create a shared receive queue"));
    post_available();
}

ReceiveQueue::ReceiveQueue(const ProtectionDomain& domain, ibv_qp& queue_pair)
    : buffers_(domain), queue_pair_(&queue_pair)
{
    buffers_.queue = this;
}

BufferPtr ReceiveQueue::take(const ibv_wc& completion)
{
    if (!(completion.wr_id & receive_mark))
        return nullptr;
    BufferPtr buffer{reinterpret_cast<PacketBuffer*>(completion.wr_id << 1)};
    ReceiveQueue& queue = *buffer->slab->pool->queue;
    if (queue.posted_.is_listed(*buffer)) {
        queue.posted_.remove(*buffer);
        --queue.posted_count_;
    }
    ++queue.completions_;
    return buffer;
}

// ---- Promises

// Half of the queue is for first windows, of which a busy peer has two, and half for wider ones.
std::uint32_t ReceiveQueue::first_window() const
{
    return std::clamp<std::uint32_t>(capacity_ / 64, Credits::smallest_window, 16);
}

void ReceiveQueue::promise(std::size_t count, bool is_busy)
{
    if (!shared_)
        grow(count);
    else if (is_busy)
        try_cover(count);
    else if (promised_ + count > depth_)
        cover_quiet_peers();
    promised_ += count;
    review_spare();
}

bool ReceiveQueue::try_promise_more(std::size_t count)
{
    if ((shared_ && promised_more_ + count > capacity_ / 2) || !try_cover(count))
        return false;
    promised_ += count;
    promised_more_ += count;
    review_spare();
    return true;
}

// A shared queue stops at its capacity, and then relies on its peers' not all sending at once.
bool ReceiveQueue::try_cover(std::size_t more)
{
    try {
        if (!shared_)
            grow(more);
        else if (promised_ + more > depth_ && depth_ < capacity_)
            grow(std::min(promised_ + more + shared_growth, capacity_) - depth_);
        return true;
    } catch (const std::exception& error) {
        log::info(error.what());
        capacity_ = depth_;
        return false;
    }
}

void ReceiveQueue::cover_quiet_peers()
{
    const std::size_t depth = std::min(depth_for_quiet_peers, capacity_ / 2);
    if (depth_ < depth && buffers_.try_grow(depth - depth_))
        depth_ = depth;
}

void ReceiveQueue::take_back(std::size_t first, std::size_t more)
{
    promised_ -= first + more;
    promised_more_ -= more;
    review_spare();
}

void ReceiveQueue::grow(std::size_t count)
{
    buffers_.grow(count);
    depth_ += count;
}

// If more is promised than there is, no haste would keep every promise.
void ReceiveQueue::review_spare()
{
    spare_ = promised_ > depth_ ? batch - 1 : std::min(depth_ - promised_, batch - 1);
}

// ---- Posting

[[gnu::noinline]] void ReceiveQueue::post_available()
{
    replace_lost();
    const NoCancel no_cancel;
    while (const std::size_t count =
               std::min({buffers_.available(), depth_ - posted_count_, batch})) {
        std::array<ibv_recv_wr, batch> requests;
        std::array<ibv_sge, batch> pieces;
        for (std::size_t i = 0; i < count; ++i) {
            PacketBuffer& buffer = *buffers_.take().release();
            pieces[i] = buffer.first(packet_size);
            buffer.posted_at = completions_;
            posted_.push_back(buffer);
            requests[i] = {reinterpret_cast<std::uintptr_t>(&buffer) >> 1 | receive_mark,
                           i + 1 < count ? &requests[i + 1] : nullptr, &pieces[i], 1};
        }
        posted_count_ += count;
        ibv_recv_wr* refused = nullptr;
        done(shared_ ? ibv_post_srq_recv(shared_.get(), requests.data(), &refused)
                     : ibv_post_recv(queue_pair_, requests.data(), &refused),
             "post receive buffers");
    }
}

// With a new one: a slow queue pair may only be taking its time to fill the old.
void ReceiveQueue::replace_lost()
{
    PacketBuffer* oldest = posted_.front();
    if (possible_losses_ == 0 || !oldest ||
        completions_ - oldest->posted_at < laps_until_lost * depth_)
        return;
    --possible_losses_;
    posted_.remove(*oldest);
    --posted_count_;
    buffers_.try_grow(1);
}

} // namespace weft::verbs
