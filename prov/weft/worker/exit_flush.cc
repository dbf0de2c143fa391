#include "worker/exit_flush.h"

#include "base/log.h"
#include "base/os/process_list.h"
#include "base/os/signals_blocked.h"

namespace weft {
namespace {

ProcessList<ExitFlush> open_endpoints;

// With a thread that holds the lock. It may be stalled, or be the one that is exiting.
constexpr std::chrono::seconds patience_with_holder{2};

bool is_owed_at_exit(const PeerConnection& peer)
{
    if (peer.has_ended() || peer.is_self)
        return false;
    if (!peer.closing.is_cut_off() && Dispatcher::has_pending_inject(peer))
        return true;
    const StreamPosition end = std::min(peer.copied_end, peer.closing.cut_off_at);
    return end > peer.outbox.released() &&
           (end > peer.outbox.sent() || !peer.connection || !peer.connection->is_delivered());
}

} // namespace

ExitFlush::ExitFlush(DataPath& data_path) : ListHook{}, data_path_(data_path)
{
    const SignalsBlocked no_exit; // from a handler, which would wait for this mutex
    const std::lock_guard registering{open_endpoints.mutex};
    open_endpoints.push_back(*this);
}

ExitFlush::~ExitFlush()
{
    const SignalsBlocked no_exit;
    const std::lock_guard unregistering{open_endpoints.mutex};
    open_endpoints.remove(*this);
}

// All take turns, since they may be each other's peers.
void ExitFlush::run_all() noexcept
{
    const std::lock_guard flushing{open_endpoints.mutex};
    try {
        std::list<std::pair<ExitFlush*, StallTimeout>> flushes;
        open_endpoints.for_each([&](ExitFlush& flush) {
            if (flush.process_ == getpid()) // or else its fork ran no handlers
                flushes.emplace_back(&flush, StallTimeout{flush.data_path_.timeout()});
        });
        for (std::set<const PollSet*> stuck; !flushes.empty();) {
            flushes.front().second.pause();
            flushes.remove_if(
                [&](auto& flush) { return flush.first->advance(flush.second, stuck); });
        }
    } catch (const std::exception& error) {
        log::notice(concat("exit could not deliver what was sent: ", error.what()));
    }
}

bool ExitFlush::advance(StallTimeout& stall, std::set<const PollSet*>& stuck)
{
    const PollSet& set = data_path_.poll_set();
    if (stuck.contains(&set))
        return true;
    for (const Instant deadline = Clock::now() + patience_with_holder; Clock::now() < deadline;) {
        try {
            const ProgressLock::Guest guest{data_path_.lock(), std::chrono::milliseconds{50}};
            return advance_under_lock(stall);
        } catch (const ProgressLock::GaveUp&) {
            // A signal handler that calls exit() has nearly always interrupted a mere poll.
            if (!set.may_owe_output())
                break;
        }
    }
    if (set.may_owe_output())
        log::notice(
            "exit has come in the middle of a call; what was last sent may not be delivered");
    stuck.insert(&set);
    return true;
}

bool ExitFlush::advance_under_lock(StallTimeout& stall)
{
    std::list<PeerConnection>& peers = data_path_.peer_table().peers();
    if (!data_path_.engine().is_exiting())
        data_path_.poll_set().begin_exit();
    if (std::ranges::any_of(peers, is_owed_at_exit)) {
        data_path_.poll_set().progress();
        // Only what goes out counts: a peer could keep sending for ever.
        StreamPosition moved = 0;
        for (const PeerConnection& peer : peers)
            moved += is_owed_at_exit(peer) ? peer.bytes_transmitted() : 0;
        if (!stall.has_expired(moved))
            return false;
    }
    for (const PeerConnection& peer : peers) {
        const auto complain = [&](auto... cause) {
            log::notice(concat(peer.label(), ": ", cause...,
                               "; what was last sent to it is not delivered"));
        };
        if (is_owed_at_exit(peer))
            complain("exit gives up after ", data_path_.timeout(), " (FI_WEFT_TIMEOUT)");
        else if (peer.closing.has_stranded_injects && !peer.is_self)
            complain("exit has come before a send or a write completed");
    }
    return true;
}

} // namespace weft
