// One adapter as a link uses it: the queues and buffers that all of its queue pairs there share.
//
// The device is opened afresh, not borrowed from librdmacm, so that its events are this link's.
#pragma once

#include <unordered_map>

#include "link/socket.h"
#include "link/verbs/adapter.h"
#include "link/verbs/receive_queue.h"

namespace weft::verbs {

// As the cause of a failure: nothing is wrong with an adapter or the network, or not any more.
inline constexpr std::string_view no_fault;

inline constexpr std::size_t most_shared_receives = 4096;

// What a rail tells a queue pair.
class QueuePairHandler {
public:
    // `packet` is null unless it is that of a receive.
    virtual void on_completion(const ibv_wc& completion, BufferPtr packet) = 0;
    virtual void fail(std::string_view cause) = 0;
    // The peer has used a key that is not valid.
    virtual void on_access_error() = 0;

    bool has_last_receive = false;

protected:
    ~QueuePairHandler() = default;
};

class Rail {
public:
    // Throws if the adapter cannot be used. `wake_ups` gets its completion channel.
    Rail(const Adapter& adapter, std::size_t index, std::size_t receive_bytes,
         Poller<WatchedSocket>& control, Poller<Rail>& wake_ups);

    const Adapter& adapter() const { return adapter_; }
    std::size_t index() const { return index_; }
    const ibv_device_attr& limits() const { return limits_; }
    std::size_t largest_transfer() const { return largest_transfer_; }
    ProtectionDomain& domain() { return domain_; }
    bool is_iwarp() const { return adapter_.transport == Transport::iwarp; }
    // Whether its atomics are atomic with those of the processors too.
    bool has_coherent_atomics() const { return limits_.atomic_cap == IBV_ATOMIC_GLOB; }
    // Null if each queue pair has its own.
    ReceiveQueue* shared_receives() { return receives_ ? &*receives_ : nullptr; }
    bool is_up() const { return is_up_ && !is_lost_; }

    // Queues and buffers count toward the limit on pinned memory too, and matter more than a cache.
    // Returns whether it has freed any.
    std::function<bool()> free_pinned_memory = [] { return false; };

    // Not every driver completes the requests that an outage has hit, so queue pairs end with any:
    // as the port comes back, or with a fault after `patience`. Returns when to call again.
    Instant watch_port(Instant now, Duration patience);
    // How often the port has come back from an outage.
    std::uint16_t recoveries() const { return recoveries_; }
    // Updates is_up() and recoveries(), since a port works some time before IBV_EVENT_PORT_ACTIVE.
    void refresh_port_state();

    // Whether it has lately been slower to connect than another, or has failed to.
    bool is_suspect(Instant now) const { return now < suspect_until_; }
    void set_suspect(bool is_suspect);

    // For good, and with every queue pair on it.
    void lose(std::string_view cause);

    // ---- Queue pairs.

    // Its completions and events go to `qp` until forget(). Sets `size` to what it has got.
    Handle<ibv_qp, ibv_destroy_qp> make_queue_pair(QueuePairHandler& qp, ibv_qp_cap& size);
    // For one in the error state: waits until it is sure to take no more receive buffers.
    void await_last_receive(const QueuePairHandler& qp);
    void forget(std::uint32_t queue_pair);

    // ---- Completions.

    // Hands completions to their queue pairs, and no further. Returns whether there were any.
    bool collect();
    // Gives the receive buffers that are no longer needed back to the adapter.
    void replenish(bool is_idle);
    void await_completion();

    // ---- What queue pairs draw on.

    // Every request may make an entry, signalled or not, since all do when a queue pair fails. So
    // the completion queue cannot overrun while no more than this are outstanding.
    std::size_t request_room() const { return request_budget_ - outstanding_; }
    // For what is not counted there, such as receives of its own. Returns false if there is no
    // room.
    bool try_reserve_entries(std::size_t count);
    void release_entries(std::size_t count) { spare_entries_ += count; }
    // Unsignalled requests count until a later one completes, which on a quiet queue pair is never.
    bool may_leave_unsignalled() const { return unsignalled_ < request_budget_ / 4; }
    void count_requests(std::ptrdiff_t outstanding, std::ptrdiff_t unsignalled)
    {
        outstanding_ += outstanding;
        unsignalled_ += unsignalled;
    }

    // Returns how many can be taken, up to `wanted`. Stopped peers may be holding the usual number,
    // so more are made for a queue pair that has nothing to wait for.
    std::size_t reserve_buffers(std::size_t wanted, bool is_idle);
    BufferPool& buffers() { return outgoing_; }

private:
    void fail_qps(std::string_view cause);
    void take_events();
    void on_event(const ibv_async_event& event);
    void on_port_change(bool is_up);

    Adapter adapter_;
    std::size_t index_;
    Poller<Rail>& wake_ups_;
    Handle<ibv_context, ibv_close_device> context_;
    ibv_device_attr limits_;
    std::size_t largest_transfer_ = 0;
    ProtectionDomain domain_;
    BufferPool outgoing_;
    Handle<ibv_comp_channel, ibv_destroy_comp_channel> channel_;
    Handle<ibv_cq, ibv_destroy_cq> completions_;
    std::optional<ReceiveQueue> receives_;
    std::optional<WatchedSocket> events_;

    std::unordered_map<std::uint32_t, QueuePairHandler*> qps_;
    std::size_t spare_entries_ = 0;
    std::size_t request_budget_ = 0;
    std::size_t outstanding_ = 0;
    std::size_t unsignalled_ = 0;
    // More would double every peer's send queue, on mlx5 as on soft-RoCE.
    std::uint32_t inline_size_ = 48;
    Instant grows_again_at_;
    Instant suspect_until_;
    bool is_up_ = true;
    std::uint16_t recoveries_ = 0;
    Instant down_since_ = never; // until its queue pairs have failed
    bool is_lost_ = false;
    bool is_armed_ = false;
    bool reports_last_receive_ = false;
    unsigned unreported_last_receives_ = 0;
    std::optional<ForkHandler> in_children_;
};

} // namespace weft::verbs
