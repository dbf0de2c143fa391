// The other ranks' side of the meeting.
#include "forming.h"
#include "posting.h"
#include "text.h"
#include "tracker.h"

namespace weft::runtime::tracker {

namespace {

using namespace std::chrono_literals;

constexpr auto first_pause = 10ms;
constexpr auto longest_pause = 500ms;
// The tracker answers at the caller's deadline, with who is missing.
constexpr auto wait_for_verdict = 3s;

// After so long, a rank that still cannot connect says why on stderr.
constexpr auto time_to_complain = 10s;

// A tracker that is just starting takes TCP for a moment before it takes shared memory.
constexpr int tries_at_a_stranger = 6;

// One try at the tracker, from an endpoint of its own.
class Attempt {
public:
    Attempt(const Call& call, Instant deadline)
        : call_{call}, deadline_{deadline}, room_size_{longest_reply(call.size)},
          room_{std::make_unique_for_overwrite<char[]>(room_size_)}
    {}

    // Returns the names, throws a refusal, or leaves an obstacle. A failed connection has a text
    // only if something was sent, and then weft also writes that to stderr.
    std::optional<std::vector<Name>> make(const HostAndPort& place, const Admission& admission,
                                          bool needs_text)
    {
        try {
            tracker_ = reactor_.endpoint().insert(place);
        } catch (const Error& error) { // The host may not have been announced yet.
            obstacle = error.what();
            return std::nullopt;
        }
        const int error = connect();
        if (error != 0) {
            if (error != FI_EAGAIN && needs_text)
                learn_obstacle();
            return std::nullopt;
        }
        has_met_stranger =
            admission.needs_shared_memory && !reactor_.endpoint().shares_memory_with(tracker_);
        if (has_met_stranger || !exchange())
            return std::nullopt;

        const std::string_view body{room_.get(), reply_.entry.len};
        if (reply_.entry.tag == tag_of_refusal)
            throw decode_refusal(body, reply_.entry.data, call_.size);
        auto names = detail::deserialize<std::vector<Name>>(body);
        if (std::ssize(names) != call_.size || names[call_.rank] != call_.member)
            throw Error(Cause::bad_data, "the tracker's list of ranks is not of this group", {0});
        return names;
    }

    std::string obstacle = "nothing answers there";
    bool has_met_stranger = false;

private:
    // Before sending, since an endpoint does not close while it has something to deliver.
    int connect()
    {
        const Instant deadline = std::max(deadline_, after(longest_pause));
        int error = FI_EAGAIN;
        for (auto nap = 100us; (error = reactor_.endpoint().connect(tracker_)) == FI_EAGAIN &&
                               Clock::now() < deadline;
             nap = std::min<std::chrono::microseconds>(2 * nap, first_pause))
            std::this_thread::sleep_for(nap);
        return error;
    }

    // By a message that gives no name away.
    void learn_obstacle()
    {
        Reactor::Lock lock = reactor_.lock();
        post_send(reactor_, sending_, {}, tracker_, Call::tag, 0, FI_TRANSMIT_COMPLETE);
        reactor_.wait_until(
            lock, [this] { return sending_.has_happened(); }, after(wait_for_verdict));
        if (sending_.error != 0)
            obstacle = printable(sending_.text);
    }

    bool exchange()
    {
        Reactor::Lock lock = reactor_.lock();
        call_.reply_to = reactor_.endpoint().name();
        call_.patience_ms = static_cast<std::uint32_t>(milliseconds_until(deadline_));
        post_receive(reactor_, reply_, {room_.get(), room_size_}, tracker_, tag_of_names,
                     tag_of_names ^ tag_of_refusal);
        post_send(reactor_, sending_, {&call_, sizeof call_}, tracker_, Call::tag, 0,
                  FI_TRANSMIT_COMPLETE);
        reactor_.wait_until(
            lock, [this] { return reply_.has_happened() || sending_.error != 0; },
            deadline_ + wait_for_verdict);
        if (const Transfer& failed = sending_.error != 0 ? sending_ : reply_; failed.error != 0)
            obstacle = printable(failed.text);
        return reply_.has_happened() && reply_.error == 0;
    }

    Call call_;
    const Instant deadline_;
    const std::size_t room_size_;
    const std::unique_ptr<char[]> room_;
    fi_addr_t tracker_ = FI_ADDR_NOTAVAIL;
    Transfer sending_;
    Transfer reply_;
    Reactor reactor_;
};

} // namespace

std::vector<Name> call(const HostAndPort& place, const Admission& admission, const Name& own,
                       int rank, int size, std::chrono::milliseconds timeout)
{
    const Instant deadline = after(timeout);
    Instant complaint = after(time_to_complain);
    int strangers = 0;
    for (auto pause = first_pause;; pause = std::min(2 * pause, longest_pause)) {
        const Instant now = Clock::now();
        Attempt attempt{{.rank = rank, .size = size, .member = own}, deadline};
        if (auto names = attempt.make(place, admission, now >= std::min(deadline, complaint)))
            return std::move(*names);
        strangers = attempt.has_met_stranger ? strangers + 1 : 0;
        if (strangers == tries_at_a_stranger)
            throw Error(Cause::invalid,
                        concat("the tracker at ", place.text(), " is not reached through shared ",
                               "memory, so it may be another user's; ", advice_on_keys),
                        {0});
        if (now >= deadline)
            throw Error(Cause::timeout,
                        concat("rank ", rank, " has not reached the tracker of rank 0 at ",
                               place.text(), " within ", timeout, ": ", attempt.obstacle),
                        {0});
        complaint = now >= complaint ? never : complaint;
        std::this_thread::sleep_until(std::min(deadline, after(pause)));
    }
}

} // namespace weft::runtime::tracker
