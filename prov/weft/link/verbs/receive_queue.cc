#include "link/verbs/receive_queue.h"

namespace weft::verbs {
namespace {

// Adapters take buffers in the order posted, so one that the whole queue has passed this often is
// no longer in it.
constexpr std::size_t laps_until_lost = 4;

} // namespace

ReceiveQueue::ReceiveQueue(ibv_pd& domain, std::size_t depth) : depth_(depth), buffers_(domain)
{
    buffers_.grow(depth);
    ibv_srq_init_attr shape{nullptr, {static_cast<std::uint32_t>(depth), 1, 0}};
    queue_.reset(made(ibv_create_srq(&domain, &shape), "create a shared receive queue"));
    post_available();
}

BufferPtr ReceiveQueue::take(const ibv_wc& completion)
{
    if (!(completion.wr_id & receive_mark))
        return nullptr;
    BufferPtr buffer{reinterpret_cast<PacketBuffer*>(completion.wr_id << 1)};
    if (posted_.is_listed(*buffer)) {
        posted_.remove(*buffer);
        --posted_count_;
    }
    ++completions_;
    return buffer;
}

void ReceiveQueue::post_available()
{
    replace_lost();
    const NoCancel no_cancel;
    while (const std::size_t count =
               std::min({buffers_.available(), depth_ - posted_count_, batch})) {
        std::array<ibv_recv_wr, batch> requests;
        std::array<ibv_sge, batch> pieces;
        for (std::size_t i = 0; i < count; ++i) {
            PacketBuffer& buffer = *buffers_.take().release();
            buffer.posted_at = completions_;
            posted_.push_back(buffer);
            pieces[i] = buffer.first(packet_size);
            requests[i] = {reinterpret_cast<std::uintptr_t>(&buffer) >> 1 | receive_mark,
                           i + 1 < count ? &requests[i + 1] : nullptr, &pieces[i], 1};
        }
        posted_count_ += count;
        ibv_recv_wr* refused = nullptr;
        done(ibv_post_srq_recv(queue_.get(), requests.data(), &refused), "post receive buffers");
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
