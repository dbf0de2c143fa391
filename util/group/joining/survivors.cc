// Forming a group from what is left of another, while more ranks may die at any moment.
//
// The lowest rank that is not gone leads, over the old endpoints. In each round the others report
// to it, and it gives one decision to all:
//
//     Every rank that is not gone...     Decision
//     has a fresh endpoint               join, with their names
//     has joined                         commit
//     otherwise                          restart, with fresh endpoints
//
// A rank that loses the leader reports to the next, with what it has. A commit that has reached
// only some is thus given again, since all the living had joined before it. Whoever has an outcome
// closes the old endpoint, so that no later leader waits for it.
#include "bootstrap.h"
#include "errors.h"
#include "messages.h"
#include "text.h"

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

// Joins that may fail in a row although no rank is lost.
constexpr int most_futile_joins = 3;

const Tag tag_of_report = Tag::of(Channel::shrink, 0);
const Tag tag_of_decision = Tag::of(Channel::shrink, 1);

enum class JoinState : std::uint32_t { fresh, joined, given_up };

struct Report {
    std::uint32_t round = 0; // how many decisions it has had from this leader
    JoinState state = JoinState::fresh;
    Name name{};
};

// The first byte of a decision. A join has the names behind it, and a refusal an encoded error.
enum class Decision : char { join, commit, restart, refusal };

Error error_of_lateness(const std::vector<int>& ranks, const GroupOptions& options)
{
    return {Cause::timeout,
            concat("the survivors have waited ", options.timeout, " for ", list_ranks(ranks),
                   ", still alive, to call survivors()"),
            ranks};
}

// The next message from one rank, unless that is gone.
template <class Message>
class NextMessage {
public:
    NextMessage(Communicator& old, int from, Tag tag) : old_{old}, from_{from}, tag_{tag}
    {
        await_next();
    }
    NextMessage(const NextMessage&) = delete;

    void await_next() { request_ = start_receive(old_, detail::target_of(message_), from_, tag_); }

    bool has_ended_by(Instant deadline)
    {
        if (!request_)
            return true;
        if (!request_->wait_for(std::chrono::milliseconds{milliseconds_until(deadline)}))
            return false;
        try {
            request_->finish();
        } catch (const Error&) {
            is_gone_ = true;
        }
        request_.reset();
        return true;
    }

    int rank() const { return from_; }
    bool is_gone() const { return is_gone_; }
    const Message& message() const { return message_; }

private:
    Communicator& old_;
    const int from_;
    const Tag tag_;
    Message message_{};
    std::optional<detail::Request> request_;
    bool is_gone_ = false;
};

class Shrink {
public:
    explicit Shrink(Communicator& old) : old_{old} {}
    Shrink(const Shrink&) = delete;
    // This delivers the last sends, and ends those that a stopped rank would hold up for ever.
    ~Shrink() { old_.close(); }

    std::unique_ptr<Communicator> run()
    {
        open_new_endpoint();
        for (int leader = 0; leader < old_.rank(); ++leader) {
            // Each rank of a silent host takes FI_WEFT_TIMEOUT to give up, so they are not tried
            // one by one.
            for (int next = leader + static_cast<int>(leaders_.size());
                 next <= 2 * leader && next < old_.rank(); ++next)
                leaders_.emplace_back(old_, next, tag_of_decision);
            if (follow(leaders_.front()))
                return std::move(comm_);
            leaders_.pop_front();
        }
        lead();
        return std::move(comm_);
    }

private:
    using Leader = NextMessage<std::string>;
    using Follower = NextMessage<Report>;

    Instant deadline() const { return after(old_.options().timeout); }

    void open_new_endpoint()
    {
        comm_.reset();
        comm_ = std::make_unique<Communicator>(old_.options());
        state_ = JoinState::fresh;
    }

    void try_to_join(const std::vector<Name>& names, const std::function<bool()>& should_abort)
    {
        const auto place = std::ranges::find(names, comm_->name());
        if (place == names.end())
            throw Error(Cause::bad_data, "the list of survivors lacks this rank");
        try {
            comm_->join(static_cast<int>(place - names.begin()), names, should_abort);
            state_ = JoinState::joined;
        } catch (const Error& error) {
            last_error_ = error.what();
            open_new_endpoint();
        }
    }

    // ---- Following

    void report(int leader, const Report& report)
    {
        sends_.push_back(start_send(old_, detail::buffer_that_owns(report), leader, tag_of_report));
    }

    // Returns false if the leader is gone, and true once it has committed.
    bool follow(Leader& leader)
    {
        for (std::uint32_t round = 0;; ++round) {
            report(leader.rank(), {round, state_, comm_->name()});
            // The leader's own wait may start as late as this one would otherwise end.
            if (!leader.has_ended_by(after(old_.options().timeout, deadline() + 1s))) {
                // Or else it would come later, and go on alone.
                report(leader.rank(), {.state = JoinState::given_up});
                throw error_of_lateness({leader.rank()}, old_.options());
            }
            if (leader.is_gone())
                return false;
            if (apply_decision(leader))
                return true;
        }
    }

    // Returns whether the decision is to commit.
    bool apply_decision(Leader& leader)
    {
        const std::string bytes = leader.message();
        const auto says = [&](Decision decision) {
            return bytes.starts_with(static_cast<char>(decision));
        };
        if (says(Decision::commit) && state_ == JoinState::joined)
            return true;
        if (says(Decision::refusal))
            throw decode_error(bytes.substr(1), old_.size());

        leader.await_next();
        if (says(Decision::restart))
            open_new_endpoint();
        else if (says(Decision::join) && state_ == JoinState::fresh)
            try_to_join(detail::deserialize<std::vector<Name>>(bytes.substr(1)),
                        [&] { return leader.has_ended_by({}); });
        else
            throw Error(
                Cause::bad_data,
                concat("rank ", leader.rank(), " has told the survivors what makes no sense"),
                {leader.rank()});
        return false;
    }

    // ---- Leading

    void lead()
    {
        for (int rank = old_.rank() + 1; rank < old_.size(); ++rank)
            followers_.emplace_back(old_, rank, tag_of_report);
        await_reports();
        if (state_ == JoinState::joined && are_all(JoinState::joined))
            return announce(Decision::commit);

        for (int futile_joins = 0; futile_joins < most_futile_joins;) {
            if (state_ != JoinState::fresh || !are_all(JoinState::fresh)) {
                restart();
                continue;
            }
            const std::size_t count = followers_.size();
            if (have_all_joined())
                return announce(Decision::commit);
            restart();
            futile_joins = followers_.size() == count ? futile_joins + 1 : 0;
        }
        refuse({Cause::network,
                concat("the survivors all reach rank ", old_.rank(),
                       ", but cannot form a group; with their new ranks: ", last_error_)});
    }

    void restart()
    {
        announce(Decision::restart);
        open_new_endpoint();
        await_reports();
    }

    // Gives up at the first bad news, since the others may be waiting for a rank that is dead.
    bool have_all_joined()
    {
        std::vector<Name> names{comm_->name()};
        for (const Follower& follower : followers_)
            names.push_back(follower.message().name);
        announce(Decision::join, detail::serialize(names));

        const Instant end = deadline();
        const auto has_failed = [this](Follower& follower) {
            return has_reported_by(follower, {}) &&
                   (follower.is_gone() || follower.message().state != JoinState::joined);
        };
        const auto should_abort = [&] {
            return std::ranges::any_of(followers_, has_failed) || Clock::now() >= end;
        };
        try_to_join(names, should_abort);
        if (state_ != JoinState::joined)
            return false;
        for (Follower& follower : followers_) {
            while (!has_reported_by(follower, after(Endpoint::join_check_interval))) {
                if (should_abort())
                    return false;
            }
        }
        return std::ranges::none_of(followers_, has_failed);
    }

    // Also true if it is gone. A report for a round that was cut short is skipped.
    bool has_reported_by(Follower& follower, Instant end) const
    {
        for (; follower.has_ended_by(end); follower.await_next()) {
            if (follower.is_gone() || follower.message().round == round_ || has_given_up(follower))
                return true;
        }
        return false;
    }

    static bool has_given_up(const Follower& follower)
    {
        return follower.message().state == JoinState::given_up;
    }

    // Afterwards, every follower that is left has reported for this round.
    void await_reports()
    {
        const Instant end = deadline();
        std::vector<int> late;
        for (Follower& follower : followers_) {
            if (!has_reported_by(follower, end))
                late.push_back(follower.rank());
            else if (has_given_up(follower))
                refuse(error_of_lateness({old_.rank()}, old_.options()));
        }
        if (!late.empty())
            refuse(error_of_lateness(late, old_.options()));
        followers_.remove_if(std::mem_fn(&Follower::is_gone));
    }

    bool are_all(JoinState state) const
    {
        return std::ranges::all_of(followers_, [&](const Follower& follower) {
            return follower.message().state == state;
        });
    }

    void announce(Decision decision, const std::string& body = {})
    {
        ++round_;
        const detail::Buffer bytes = detail::buffer_that_owns(static_cast<char>(decision) + body);
        for (const Follower& follower : followers_) {
            if (!follower.is_gone())
                sends_.push_back(start_send(old_, bytes, follower.rank(), tag_of_decision));
        }
    }

    // Those that are late get it too, or else they would go on alone.
    [[noreturn]] void refuse(const Error& error)
    {
        announce(Decision::refusal, encode_error(error));
        throw Error{error};
    }

    Communicator& old_;
    std::unique_ptr<Communicator> comm_;
    JoinState state_ = JoinState::fresh;
    std::string last_error_ = "another rank's join has failed";

    std::deque<Leader> leaders_; // the present one, and some of its successors
    std::list<Follower> followers_;
    std::uint32_t round_ = 0;
    std::vector<detail::Request> sends_;
};

} // namespace

std::unique_ptr<Communicator> shrink(Communicator& old)
{
    {
        const ProgressEngine::Lock lock = old.progress().lock();
        if (!old.begin_shrink())
            throw Error(Cause::invalid, "survivors() can be called only once on a group");
        old.fail({Cause::closed,
                  concat("rank ", old.rank(), " has ended the group to form one of its survivors"),
                  {old.rank()}});
    }
    return Shrink{old}.run();
}

} // namespace weft::runtime
