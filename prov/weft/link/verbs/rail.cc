#include "link/verbs/rail.h"

#include <poll.h>

#include "base/log.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t fewest_receives = 64;
constexpr std::size_t fewest_completions = 8191;
constexpr std::size_t usual_completions = 16383;
constexpr std::size_t most_completions = 32767;
constexpr std::size_t buffers_per_slab = 32;
constexpr std::size_t usual_buffers = 256;
constexpr Duration pause_after_shortage = 100ms;
constexpr Duration longest_drain = 100ms;
constexpr Duration shortest_drain = 5ms;
// Soft-RoCE never reports the last receive, and a job must not wait for it at each of its peers.
constexpr unsigned most_futile_drains = 3;
constexpr Duration suspicion = 60s;

ibv_context* open_device(const std::string& name)
{
    const Handle<ibv_device*, ibv_free_device_list> devices{
        made(ibv_get_device_list(nullptr), "list the adapters")};
    for (ibv_device** device = devices.get(); *device; ++device) {
        if (ibv_get_device_name(*device) == name)
            return made(ibv_open_device(*device), "open it");
    }
    throw Error(ENODEV, "it is gone");
}

// Only the extended query tells whether mlx5 has the bus's atomics.
ibv_device_attr limits_of(ibv_context& context)
{
    ibv_device_attr_ex limits{};
    done(ibv_query_device_ex(&context, nullptr, &limits), "query it");
    return limits.orig_attr;
}

} // namespace

Rail::Rail(const Adapter& adapter, std::size_t index, std::size_t receive_bytes,
           Poller<WatchedSocket>& control, Poller<Rail>& wake_ups)
    : adapter_(adapter), index_(index), wake_ups_(wake_ups), context_(open_device(adapter.device)),
      limits_(limits_of(*context_)), domain_(*context_, limits_, is_iwarp()), outgoing_(domain_),
      channel_(made(ibv_create_comp_channel(context_.get()), "create a completion channel"))
{
    ibv_port_attr port{};
    done(ibv_query_port(context_.get(), adapter.port, &port), "query its port");
    largest_transfer_ = port.max_msg_sz != 0 ? port.max_msg_sz : longest_range; // mana gives none.
    if (limits_.vendor_id == vendor::microsoft) // mana claims inline data, and ignores the flag.
        inline_size_ = 0;
    if (largest_transfer_ < smallest_striped)
        throw Error(EMSGSIZE, "its messages are limited to ", largest_transfer_, " bytes");

    // iWARP ends a connection that finds no buffer, so there a peer cannot share them with others.
    const bool shares_receives = limits_.max_srq > 0 && !is_iwarp();
    const std::size_t wanted_receives = std::max(receive_bytes / packet_payload, fewest_receives);
    // Hardware pins the completion queue too.
    const std::size_t wanted_entries = wanted_receives < most_shared_receives ? fewest_completions
                                       : shares_receives                      ? usual_completions
                                                                              : most_completions;
    const std::size_t entries = std::min<std::size_t>(wanted_entries, limits_.max_cqe);
    request_budget_ = std::min(entries, fewest_completions) / 2;
    spare_entries_ = entries - request_budget_;
    if (shares_receives) {
        const std::size_t receives = std::min(
            {wanted_receives, static_cast<std::size_t>(limits_.max_srq_wr), spare_entries_ / 2});
        spare_entries_ -= receives + receives / 8; // The last is for replaced buffers.
        receives_.emplace(domain_, receives);
    }
    outgoing_.grow(buffers_per_slab);
    completions_.reset(
        made(ibv_create_cq(context_.get(), static_cast<int>(entries), nullptr, channel_.get(),
                           getpid() % std::max(context_->num_comp_vectors, 1)),
             "create a completion queue"));

    set_nonblocking(channel_->fd);
    set_nonblocking(context_->async_fd);
    events_.emplace(control, Fd::copy_of(context_->async_fd), EPOLLIN, [this] { take_events(); });
    in_children_.emplace([this] {
        for (const int fd : {channel_->fd, context_->async_fd, context_->cmd_fd})
            close(fd);
        context_->cmd_fd = context_->async_fd = channel_->fd = -1;
    });
    wake_ups_.watch(channel_->fd, EPOLLIN, *this);
}

[[gnu::noinline]] void Rail::lose(std::string_view cause)
{
    if (std::exchange(is_lost_, true))
        return;
    // The descriptors of a device that is gone stay readable.
    events_->pause();
    wake_ups_.forget(channel_->fd);
    fail_qps(cause);
}

Instant Rail::watch_port(Instant now, Duration patience)
{
    if (down_since_ != never && now >= down_since_ + patience) {
        down_since_ = never;
        fail_qps("its port is down");
    }
    return down_since_ == never ? never : down_since_ + patience;
}

void Rail::refresh_port_state()
{
    const NoCancel no_cancel;
    take_events();
    ibv_port_attr port{};
    if (!is_up_ && !is_lost_ && ibv_query_port(context_.get(), adapter_.port, &port) == 0 &&
        port.state == IBV_PORT_ACTIVE)
        on_port_change(true);
}

void Rail::set_suspect(bool is_suspect)
{
    suspect_until_ = is_suspect ? Clock::now() + suspicion : Instant{};
}

void Rail::fail_qps(std::string_view cause)
{
    for (const auto& [number, qp] : qps_)
        qp->fail(cause);
}

// ---- Queue pairs

Handle<ibv_qp, ibv_destroy_qp> Rail::make_queue_pair(QueuePairHandler& qp, ibv_qp_cap& size)
{
    ibv_qp_init_attr shape{.qp_context = &qp,
                           .send_cq = completions_.get(),
                           .recv_cq = completions_.get(),
                           .srq = receives_ ? receives_->shared() : nullptr,
                           .cap = size,
                           .qp_type = IBV_QPT_RC,
                           .sq_sig_all =
                               0}; // With 1, mlx5 would copy to an iova as if it were real.
    // No attribute tells how much can go inline.
    for (std::uint32_t wanted = inline_size_;;) {
        shape.cap.max_inline_data = wanted;
        errno = EINVAL; // Not every driver sets it.
        Handle<ibv_qp, ibv_destroy_qp> queue_pair{ibv_create_qp(&domain_.get(), &shape)};
        const int error = errno;
        if (queue_pair) {
            inline_size_ = wanted;
            size = shape.cap;
            size.max_inline_data = wanted > 0 ? size.max_inline_data : 0;
            qps_[queue_pair->qp_num] = &qp;
            return queue_pair;
        }
        if (error == EINVAL && wanted > 0)
            wanted /= 2;
        else if (error != ENOMEM || !free_pinned_memory())
            throw_failure(error, "create a queue pair");
    }
}

void Rail::forget(std::uint32_t queue_pair)
{
    qps_.erase(queue_pair);
    if (receives_)
        receives_->on_queue_pair_destroyed();
}

bool Rail::try_reserve_entries(std::size_t count)
{
    if (count > spare_entries_)
        return false;
    spare_entries_ -= count;
    return true;
}

// Destroying it sooner would lose, for good, any buffer that it has taken and not yet completed.
void Rail::await_last_receive(const QueuePairHandler& qp)
{
    if (!receives_ || (!reports_last_receive_ && unreported_last_receives_ == most_futile_drains))
        return take_events(); // A late one counts too.
    const Instant deadline =
        Clock::now() + (reports_last_receive_ ? longest_drain : shortest_drain);
    while (!qp.has_last_receive && !is_lost_ && Clock::now() < deadline) {
        pollfd watched{context_->async_fd, POLLIN, 0};
        const timespec timeout = time_until(deadline);
        ppoll(&watched, 1, &timeout, nullptr);
        take_events();
    }
    unreported_last_receives_ += qp.has_last_receive ? 0 : 1;
}

// ---- Completions

[[gnu::flatten]] bool Rail::collect()
{
    std::array<ibv_wc, 32> completions;
    bool has_any = false;
    for (int count = completions.size(); count == completions.size();) {
        count = ibv_poll_cq(completions_.get(), completions.size(), completions.data());
        if (count < 0) [[unlikely]]
            lose("its completion queue cannot be read");
        // Of one that has failed, only the id, the status and the queue pair can be relied on.
        for (const ibv_wc& completion : std::span{completions}.first(std::max(count, 0))) {
            BufferPtr packet = ReceiveQueue::take(completion);
            if (const auto found = qps_.find(completion.qp_num); found != qps_.end())
                found->second->on_completion(completion, std::move(packet));
        }
        has_any |= count > 0;
    }
    return has_any;
}

void Rail::replenish(bool is_idle)
{
    try {
        if (receives_ && !is_lost_)
            receives_->replenish(is_idle);
    } catch (const Error& error) {
        lose(error.what());
    }
}

void Rail::await_completion()
{
    if (is_lost_)
        return;
    const NoCancel no_cancel;
    ibv_cq* queue = nullptr;
    void* context = nullptr;
    while (ibv_get_cq_event(channel_.get(), &queue, &context) == 0) {
        ibv_ack_cq_events(queue, 1);
        is_armed_ = false;
    }
    if (!std::exchange(is_armed_, true) && ibv_req_notify_cq(completions_.get(), 0) != 0)
        lose("its completion queue cannot be armed");
}

std::size_t Rail::reserve_buffers(std::size_t wanted, bool is_idle)
{
    const auto try_grow = [&] { return outgoing_.try_grow(buffers_per_slab); };
    if (outgoing_.available() < wanted && (outgoing_.size() < usual_buffers || is_idle) &&
        Clock::now() >= grows_again_at_) {
        if (!try_grow() && !(is_idle && free_pinned_memory() && try_grow()))
            grows_again_at_ = Clock::now() + pause_after_shortage;
    }
    return std::min(wanted, outgoing_.available());
}

// ---- Events

void Rail::take_events()
{
    for (ibv_async_event event{}; !is_lost_;) {
        if (ibv_get_async_event(context_.get(), &event) != 0)
            return errno == EAGAIN || errno == EINTR ? void() : lose("it has been removed");
        // At once, since destroying what it is about would wait for that.
        ibv_ack_async_event(&event);
        on_event(event);
    }
}

void Rail::on_event(const ibv_async_event& event)
{
    const char* text = ibv_event_type_str(event.event_type);
    const auto qp = [&]() -> auto&
    {
        return *static_cast<QueuePairHandler*>(event.element.qp->qp_context);
    };
    switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
        return qp().fail(text);
    case IBV_EVENT_QP_ACCESS_ERR:
        return qp().on_access_error();
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        qp().has_last_receive = reports_last_receive_ = true;
        return;
    case IBV_EVENT_DEVICE_FATAL:
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
        return lose(text);
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_PORT_ACTIVE:
        if (event.element.port_num == adapter_.port)
            on_port_change(event.event_type == IBV_EVENT_PORT_ACTIVE);
        break;
    default:
        break;
    }
    log::info(concat(adapter_.text(), ": ", text));
}

void Rail::on_port_change(bool is_up)
{
    is_up_ = is_up;
    if (!is_up) {
        down_since_ = std::min(down_since_, Clock::now());
    } else if (std::exchange(down_since_, never) != never) {
        ++recoveries_;
        fail_qps(no_fault);
    }
}

} // namespace weft::verbs
