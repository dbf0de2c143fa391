// The tracker's side of the meeting.
#include "tracker.h"

#include "posting.h"
#include "text.h"

namespace weft::runtime::tracker {

namespace {

using namespace std::chrono_literals;

// For callers to show that they still live, and for replies to leave.
constexpr auto brief_wait = 2s;
constexpr std::size_t most_refusals_told = 4;

class Tracker {
public:
    Tracker(const HostAndPort& place, const Admission& admission, const Name& own, int size,
            std::chrono::milliseconds timeout)
        : place_{place}, admission_{admission}, own_{own}, size_{size}, deadline_{after(timeout)}
    {}

    ~Tracker()
    {
        await_sends();
        reactor_.close(lock_);
    }

    std::vector<Name> run()
    {
        do {
            while (std::ssize(callers_) + 1 < size_)
                take_call();
        } while (drop_dead(callers_.begin(), callers_.end()));

        std::vector<Name> names{own_};
        for (const auto& [rank, caller] : callers_)
            names.push_back(caller.member);
        tell_all({reinterpret_cast<const char*>(names.data()), names.size() * sizeof(Name)},
                 tag_of_names, 0);
        return names;
    }

private:
    struct Caller {
        fi_addr_t address;
        Name member;
        Instant deadline;
    };
    using Callers = std::map<int, Caller>;
    struct Send {
        std::shared_ptr<const std::string> body;
        Transfer transfer{};
    };

    void take_call()
    {
        Transfer& transfer = incoming_.emplace();
        post_receive(reactor_, transfer, {&call_, sizeof call_}, FI_ADDR_UNSPEC, Call::tag);
        const auto has_come = [&] { return transfer.has_happened(); };
        // A caller that gives up would take the others' knowledge of who is missing with it.
        while (!reactor_.wait_until(lock_, has_come, std::min(deadline_, callers_deadline_))) {
            if (Clock::now() >= deadline_ || !drop_dead(callers_.begin(), callers_.end()))
                give_up();
        }
        check(transfer.was_refused ? -transfer.error : 0, "wait for the other ranks");
        if (transfer.error == 0 && transfer.entry.len == sizeof call_)
            on_call(call_);
        if (Clock::now() >= deadline_ && std::ssize(callers_) + 1 < size_)
            give_up();
    }

    void on_call(const Call& call)
    {
        fi_addr_t address = FI_ADDR_NOTAVAIL;
        try {
            address = reactor_.endpoint().insert({&call.reply_to, 1});
        } catch (const Error&) {
            return; // It is no rank, and there is nobody to answer.
        }
        if (const std::optional<Error> objection = objection_to(call, address)) {
            if (refusals_.size() < most_refusals_told)
                refusals_.insert(objection->what());
            tell(address, std::make_shared<std::string>(encode_refusal(*objection)), tag_of_refusal,
                 static_cast<std::uint64_t>(objection->cause()));
            return;
        }
        const Instant deadline = after(std::chrono::milliseconds{call.patience_ms});
        callers_[call.rank] = {address, call.member, deadline};
        callers_deadline_ = std::min(callers_deadline_, deadline);
    }

    std::optional<Error> objection_to(const Call& call, fi_addr_t address)
    {
        const auto object = [&](Cause cause, const auto&... parts) {
            return Error{
                cause, concat("a process has called as rank ", call.rank, parts...), {call.rank}};
        };
        if (admission_.needs_shared_memory && !reactor_.endpoint().shares_memory_with(address))
            return object(Cause::invalid, ", but not through shared memory, so it may be another ",
                          "user's; ", advice_on_keys);
        if (call.version != protocol_version)
            return object(Cause::mismatch, " in version ", call.version,
                          " of the group protocol, and rank 0 speaks ", protocol_version);
        if (call.size != size_)
            return object(Cause::mismatch, " of ", call.size, ", and rank 0 has the size ", size_);
        if (call.rank <= 0 || call.rank >= size_)
            return object(Cause::invalid, ", which is none of ", size_, " that rank 0 waits for");
        const auto holder = callers_.find(call.rank);
        if (holder != callers_.end() && !drop_dead(holder, std::next(holder)))
            return object(Cause::duplicate, ", which another has taken");
        return std::nullopt;
    }

    // So that a restarted worker can take its place. Returns whether there were any.
    bool drop_dead(Callers::iterator first, Callers::iterator end)
    {
        std::vector<std::pair<int, std::shared_ptr<Send>>> probes;
        for (; first != end; ++first)
            probes.emplace_back(first->first, tell(first->second.address, nothing_, Call::tag, 0));
        await_sends();

        const std::size_t count = callers_.size();
        for (const auto& [rank, probe] : probes) {
            if (probe->transfer.error != 0)
                callers_.erase(rank);
        }
        if (callers_.size() == count)
            return false;
        callers_deadline_ = never;
        for (const auto& [rank, caller] : callers_)
            callers_deadline_ = std::min(callers_deadline_, caller.deadline);
        return true;
    }

    [[noreturn]] void give_up()
    {
        std::vector<int> missing;
        for (int rank = 1; rank < size_; ++rank) {
            if (!callers_.contains(rank))
                missing.push_back(rank);
        }
        const auto waited = std::chrono::round<std::chrono::milliseconds>(Clock::now() - start_);
        std::string text = concat("the tracker at ", place_.text(), " has waited ", waited, " for ",
                                  list_ranks(missing), " of ", size_, admission_.remark);
        for (const std::string& refusal : refusals_)
            text += "; " + refusal;
        const Error error{Cause::timeout, text, missing};
        tell_all(encode_refusal(error), tag_of_refusal, static_cast<std::uint64_t>(Cause::timeout));
        throw Error{error};
    }

    std::shared_ptr<Send> tell(fi_addr_t to, std::shared_ptr<const std::string> body,
                               std::uint64_t tag, std::uint64_t data)
    {
        forget_ended_sends();
        Send& send = *sends_.emplace_back(new Send{std::move(body)});
        post_send(reactor_, send.transfer, {send.body->data(), send.body->size()}, to, tag, data,
                  FI_TRANSMIT_COMPLETE);
        return sends_.back();
    }

    void tell_all(std::string body, std::uint64_t tag, std::uint64_t data)
    {
        const auto shared = std::make_shared<std::string>(std::move(body));
        for (const auto& [rank, caller] : callers_)
            tell(caller.address, shared, tag, data);
    }

    void forget_ended_sends()
    {
        while (!sends_.empty() && sends_.front()->transfer.has_happened())
            sends_.pop_front();
    }

    void await_sends()
    {
        const auto have_left = [&] {
            forget_ended_sends();
            return sends_.empty();
        };
        reactor_.wait_until(lock_, have_left, after(brief_wait));
    }

    const HostAndPort place_;
    const Admission admission_;
    const Name own_;
    const int size_;
    const Instant start_ = Clock::now();
    const Instant deadline_;
    const std::shared_ptr<const std::string> nothing_ = std::make_shared<std::string>();

    Callers callers_;
    Instant callers_deadline_ = never;
    std::set<std::string> refusals_;

    Call call_;
    std::optional<Transfer> incoming_;
    std::deque<std::shared_ptr<Send>> sends_;
    Reactor reactor_{&admission_.listen_at};
    Reactor::Lock lock_ = reactor_.lock();
};

} // namespace

std::vector<Name> serve(const HostAndPort& place, const Admission& admission, const Name& own,
                        int size, std::chrono::milliseconds timeout)
{
    return Tracker{place, admission, own, size, timeout}.run();
}

} // namespace weft::runtime::tracker
