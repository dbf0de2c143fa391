// Decides when a send or an RMA operation starts: at once, or behind a fence or a long transfer.
//
// It also sends plain reads, writes and atomics by the peer's direct path, if there is one. That
// path and the stream know nothing of each other, so each is used only while the other is at rest.
//
// A target may see a write and change the bytes again, so none that may have run is ever repeated.
#pragma once

#include "engine/msg/sender.h"
#include "engine/pending_op.h"
#include "engine/rma/initiator.h"

namespace weft {

class Dispatcher {
public:
    Dispatcher(ReadyList& ready_list, Sender& sender, Initiator& initiator)
        : ready_list_(ready_list), sender_(sender), initiator_(initiator)
    {}

    // Returns 0, or -FI_EAGAIN if too much is queued for the peer.
    int submit(Peer& peer, PendingOp::Request request);
    // For a request whose caller cannot be asked to try again. Takes it only if it has to wait.
    void submit(std::unique_ptr<PendingOp>& op);

    // Starts what has waited long enough.
    void resume(Peer& peer);
    // For an exit, when nothing will complete any more: starts the injects that wait, up to the
    // first message or write that needs its buffer.
    void start_injects(Peer& peer);
    static bool has_pending_inject(const Peer& peer);
    // The oldest operation on the direct path has succeeded.
    void on_direct_access_done(Peer& peer);
    // Closes that path. What was on it goes to the front of the queue: to start again, or to be
    // reported once the peer has let go of the old connection too.
    void recall(Peer& peer);

    // Fails all that waits, with the peer's error and cause.
    void on_lost(Peer& peer);
    void fail(Peer& peer, const PendingOp::Request& any, int error, std::string_view cause);

    // Returns how many more operations would make `depth` under way. From now on, that many are
    // accepted whatever is queued.
    std::size_t promise_room(std::size_t depth);
    bool has_promised_room() const { return under_way() < promised_depth_; }

    bool has_waiting() const { return waiting_ > 0; }
    bool has_direct_accesses() const { return direct_count_ > 0; }

private:
    // Gives `visit` the sender or the initiator, and the request as what it is.
    auto with_half(const PendingOp::Request& request, auto visit);
    std::size_t under_way() const
    {
        return sender_.records_in_use() + initiator_.records_in_use() + waiting_ + direct_count_;
    }
    bool try_start(Peer& peer, const PendingOp::Request& any);
    bool fails_to_load(Peer& peer, const PendingOp::Request& request);
    bool try_start_directly(Peer& peer, const PendingOp::Request& request, DirectAccess& access);
    bool try_start_directly(Peer& peer);
    std::unique_ptr<PendingOp> make_op(Peer& peer, const PendingOp::Request& request);
    void conclude(Peer& peer, const PendingOp::Request& request, PendingOp::Fate fate);
    PendingOp& adopt(std::unique_ptr<PendingOp> op);
    std::unique_ptr<PendingOp> dequeue(PendingOp& op);
    std::unique_ptr<PendingOp> take_direct(PendingOp& op);

    ReadyList& ready_list_;
    Sender& sender_;
    Initiator& initiator_;
    std::vector<DirectAccess> accesses_; // kept for its storage
    std::array<std::unique_ptr<PendingOp>, 64> spare_ops_;
    std::size_t spare_count_ = 0;
    std::size_t waiting_ = 0;
    std::size_t direct_count_ = 0;
    std::size_t promised_depth_ = 0;
};

} // namespace weft
