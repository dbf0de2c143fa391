// The client's side of the tracker's protocol.
#include "bootstrap.h"
#include "tagged.h"
#include "text.h"
#include "tracker.h"

namespace weft::runtime::tracker {

namespace {

using namespace std::chrono_literals;

constexpr auto first_pause = 10ms;
constexpr auto longest_pause = 500ms;
// The tracker answers at the client's deadline, with who is missing.
constexpr auto wait_for_reply = 3s;

// After so long, a rank that still cannot connect says why on stderr.
constexpr auto time_to_complain = 10s;

// A tracker that is just starting takes TCP for a moment before it takes shared memory.
constexpr int most_unverified_tries = 6;

// One try at the tracker, from an endpoint of its own.
class Attempt {
public:
    Attempt(const JoinRequest& request, Instant deadline)
        : request_{request}, deadline_{deadline}, room_size_{longest_reply(request.size)},
          room_{std::make_unique_for_overwrite<char[]>(room_size_)}
    {}

    // Returns the names, throws a refusal, or sets `last_error`. A failed connection has a text
    // only if something was sent, and then weft also writes that to stderr.
    std::optional<std::vector<Name>> make(const HostAndPort& place, const AccessPolicy& policy,
                                          bool needs_text)
    {
        try {
            tracker_ = progress_.endpoint().insert(place);
        } catch (const Error& error) { // The host may not have been announced yet.
            last_error = error.what();
            return std::nullopt;
        }
        const int error = connect();
        if (error != 0) {
            if (error != FI_EAGAIN && needs_text)
                learn_connect_error();
            return std::nullopt;
        }
        is_unverified =
            policy.needs_shared_memory && !progress_.endpoint().shares_memory_with(tracker_);
        if (is_unverified || !exchange())
            return std::nullopt;

        const std::string_view body{room_.get(), reply_.entry.len};
        if (reply_.entry.tag == tag_of_refusal)
            throw decode_error(body, request_.size);
        auto names = detail::deserialize<std::vector<Name>>(body);
        if (std::ssize(names) != request_.size || names[request_.rank] != request_.name)
            throw Error(Cause::bad_data, "the tracker's list of ranks is not of this group", {0});
        return names;
    }

    std::string last_error = "nothing answers there";
    bool is_unverified = false;

private:
    // It connects before it sends, since an endpoint does not close while it has something to
    // deliver.
    int connect()
    {
        const Instant deadline = std::max(deadline_, after(longest_pause));
        int error = FI_EAGAIN;
        for (auto nap = 100us; (error = progress_.endpoint().connect(tracker_)) == FI_EAGAIN &&
                               Clock::now() < deadline;
             nap = std::min<std::chrono::microseconds>(2 * nap, first_pause))
            std::this_thread::sleep_for(nap);
        return error;
    }

    // It sends an empty message, which gives no name away.
    void learn_connect_error()
    {
        ProgressEngine::Lock lock = progress_.lock();
        post_send(progress_, sending_, {}, tracker_, JoinRequest::tag, 0, FI_TRANSMIT_COMPLETE);
        progress_.wait_until(
            lock, [this] { return sending_.is_signalled(); }, after(wait_for_reply));
        if (sending_.error != 0)
            last_error = printable(sending_.reason);
    }

    bool exchange()
    {
        ProgressEngine::Lock lock = progress_.lock();
        request_.reply_to = progress_.endpoint().name();
        request_.timeout_ms = static_cast<std::uint32_t>(milliseconds_until(deadline_));
        post_receive(progress_, reply_, {room_.get(), room_size_}, tracker_, tag_of_names,
                     tag_of_names ^ tag_of_refusal);
        post_send(progress_, sending_, {&request_, sizeof request_}, tracker_, JoinRequest::tag, 0,
                  FI_TRANSMIT_COMPLETE);
        progress_.wait_until(
            lock, [this] { return reply_.is_signalled() || sending_.error != 0; },
            deadline_ + wait_for_reply);
        if (const FabricOp& failed = sending_.error != 0 ? sending_ : reply_; failed.error != 0)
            last_error = printable(failed.reason);
        return reply_.is_signalled() && reply_.error == 0;
    }

    JoinRequest request_;
    const Instant deadline_;
    const std::size_t room_size_;
    const std::unique_ptr<char[]> room_;
    fi_addr_t tracker_ = FI_ADDR_NOTAVAIL;
    FabricOp sending_;
    FabricOp reply_;
    ProgressEngine progress_;
};

} // namespace

std::vector<Name> join(const HostAndPort& place, const AccessPolicy& policy, const Name& own,
                       int rank, int size, std::chrono::milliseconds timeout)
{
    const Instant deadline = after(timeout);
    Instant complaint = after(time_to_complain);
    int unverified_tries = 0;
    for (auto pause = first_pause;; pause = std::min(2 * pause, longest_pause)) {
        const Instant now = Clock::now();
        Attempt attempt{{.rank = rank, .size = size, .name = own}, deadline};
        if (auto names = attempt.make(place, policy, now >= std::min(deadline, complaint)))
            return std::move(*names);
        unverified_tries = attempt.is_unverified ? unverified_tries + 1 : 0;
        if (unverified_tries == most_unverified_tries)
            throw Error(Cause::invalid,
                        concat("the tracker at ", place.text(), " is not reached through shared ",
                               "memory, so it may be another user's; ", advice_on_keys),
                        {0});
        if (now >= deadline)
            throw Error(Cause::timeout,
                        concat("rank ", rank, " has not reached the tracker of rank 0 at ",
                               place.text(), " within ", timeout, ": ", attempt.last_error),
                        {0});
        complaint = now >= complaint ? never : complaint;
        std::this_thread::sleep_until(std::min(deadline, after(pause)));
    }
}

} // namespace weft::runtime::tracker
