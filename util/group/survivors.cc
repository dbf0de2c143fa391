// Forming a group from what is left of another, while more ranks may die at any moment.
//
// The lowest rank that is not gone leads, over the old endpoints. In each round the others report
// to it, and it gives one verdict to all:
//
//     Every rank that is not gone...     Verdict
//     has a fresh endpoint               join, with their names
//     has joined                         commit
//     otherwise                          restart, with fresh endpoints
//
// Who loses the leader reports to the next, with what it has. A commit that has reached only some
// is thus given again, since all the living had joined before it. Whoever has an outcome closes the
// old endpoint, so that no later leader waits for it.
#include "blame.h"
#include "forming.h"
#include "messages.h"
#include "text.h"

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

// Joins that may fail in a row although no rank is lost.
constexpr int most_futile_joins = 3;

const Tag tag_of_report = Tag::of(Channel::regroup, 0);
const Tag tag_of_verdict = Tag::of(Channel::regroup, 1);

enum class Standing : std::uint32_t { fresh, joined, given_up };

struct Report {
    std::uint32_t round = 0; // how many verdicts it has had from this leader
    Standing standing = Standing::fresh;
    Name name{};
};

// The first byte of a verdict. A join has the names behind it, and a refusal its cause and error.
enum class Verdict : char { join, commit, restart, refusal };

Error error_of_lateness(const std::vector<int>& ranks, const GroupOptions& options)
{
    return {Cause::timeout,
            concat("the survivors have waited ", options.timeout, " for ", list_ranks(ranks),
                   ", still alive, to call survivors()"),
            ranks};
}

// The next message from one rank, unless that is gone.
template <class Message>
class Awaiting {
public:
    Awaiting(Member& old, int from, Tag tag) : old_{old}, from_{from}, tag_{tag} { await_next(); }
    Awaiting(const Awaiting&) = delete;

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
    Member& old_;
    const int from_;
    const Tag tag_;
    Message message_{};
    std::optional<detail::Request> request_;
    bool is_gone_ = false;
};

class Regrouping {
public:
    explicit Regrouping(Member& old) : old_{old} {}
    Regrouping(const Regrouping&) = delete;
    // This delivers the last sends, and ends those that a stopped rank would hold up for ever.
    ~Regrouping() { old_.close(); }

    std::unique_ptr<Member> run()
    {
        start_afresh();
        for (int leader = 0; leader < old_.rank(); ++leader) {
            // Each rank of a silent host takes FI_WEFT_TIMEOUT to give up, so they are not tried
            // one by one.
            for (int next = leader + static_cast<int>(leaders_.size());
                 next <= 2 * leader && next < old_.rank(); ++next)
                leaders_.emplace_back(old_, next, tag_of_verdict);
            if (follow(leaders_.front()))
                return std::move(member_);
            leaders_.pop_front();
        }
        lead();
        return std::move(member_);
    }

private:
    using Leader = Awaiting<std::string>;
    using Follower = Awaiting<Report>;

    Instant deadline() const { return after(old_.options().timeout); }

    void start_afresh()
    {
        member_.reset();
        member_ = std::make_unique<Member>(old_.options());
        standing_ = Standing::fresh;
    }

    void try_to_join(const std::vector<Name>& names, const std::function<bool()>& is_in_vain)
    {
        const auto place = std::ranges::find(names, member_->name());
        if (place == names.end())
            throw Error(Cause::bad_data, "the list of survivors lacks this rank");
        try {
            member_->join(static_cast<int>(place - names.begin()), names, is_in_vain);
            standing_ = Standing::joined;
        } catch (const Error& error) {
            obstacle_ = error.what();
            start_afresh();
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
            report(leader.rank(), {round, standing_, member_->name()});
            // The leader's own wait may start as late as this one would otherwise end.
            if (!leader.has_ended_by(after(old_.options().timeout, deadline() + 1s))) {
                // Or else it would come later, and go on alone.
                report(leader.rank(), {.standing = Standing::given_up});
                throw error_of_lateness({leader.rank()}, old_.options());
            }
            if (leader.is_gone())
                return false;
            if (obey(leader))
                return true;
        }
    }

    // Returns whether the verdict is to commit.
    bool obey(Leader& leader)
    {
        const std::string bytes = leader.message();
        const auto says = [&](Verdict verdict) {
            return bytes.starts_with(static_cast<char>(verdict));
        };
        if (says(Verdict::commit) && standing_ == Standing::joined)
            return true;
        if (says(Verdict::refusal) && bytes.size() > 2)
            throw decode_refusal(bytes.substr(2), static_cast<unsigned char>(bytes[1]),
                                 old_.size());

        leader.await_next();
        if (says(Verdict::restart))
            start_afresh();
        else if (says(Verdict::join) && standing_ == Standing::fresh)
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
        if (standing_ == Standing::joined && are_all(Standing::joined))
            return announce(Verdict::commit);

        for (int futile_joins = 0; futile_joins < most_futile_joins;) {
            if (standing_ != Standing::fresh || !are_all(Standing::fresh)) {
                restart();
                continue;
            }
            const std::size_t count = followers_.size();
            if (have_all_joined())
                return announce(Verdict::commit);
            restart();
            futile_joins = followers_.size() == count ? futile_joins + 1 : 0;
        }
        refuse({Cause::network,
                concat("the survivors all reach rank ", old_.rank(),
                       ", but cannot form a group; with their new ranks: ", obstacle_)});
    }

    void restart()
    {
        announce(Verdict::restart);
        start_afresh();
        await_reports();
    }

    // Gives up at the first bad news, since the others may be waiting for a rank that is dead.
    bool have_all_joined()
    {
        std::vector<Name> names{member_->name()};
        for (const Follower& follower : followers_)
            names.push_back(follower.message().name);
        announce(Verdict::join, detail::serialize(names));

        const Instant end = deadline();
        const auto has_failed = [this](Follower& follower) {
            return has_reported_by(follower, {}) &&
                   (follower.is_gone() || follower.message().standing != Standing::joined);
        };
        const auto is_in_vain = [&] {
            return std::ranges::any_of(followers_, has_failed) || Clock::now() >= end;
        };
        try_to_join(names, is_in_vain);
        if (standing_ != Standing::joined)
            return false;
        for (Follower& follower : followers_) {
            while (!has_reported_by(follower, after(Endpoint::join_check_interval))) {
                if (is_in_vain())
                    return false;
            }
        }
        return std::ranges::none_of(followers_, has_failed);
    }

    // Or is gone. What it has reported for a round that was cut short is passed over.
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
        return follower.message().standing == Standing::given_up;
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

    bool are_all(Standing standing) const
    {
        return std::ranges::all_of(followers_, [&](const Follower& follower) {
            return follower.message().standing == standing;
        });
    }

    void announce(Verdict verdict, const std::string& body = {})
    {
        ++round_;
        const detail::Buffer bytes = detail::buffer_that_owns(static_cast<char>(verdict) + body);
        for (const Follower& follower : followers_) {
            if (!follower.is_gone())
                sends_.push_back(start_send(old_, bytes, follower.rank(), tag_of_verdict));
        }
    }

    // Those that are late get it too, or else they would go on alone.
    [[noreturn]] void refuse(const Error& error)
    {
        announce(Verdict::refusal, static_cast<char>(error.cause()) + encode_refusal(error));
        throw Error{error};
    }

    Member& old_;
    std::unique_ptr<Member> member_;
    Standing standing_ = Standing::fresh;
    std::string obstacle_ = "another rank's join has failed";

    std::deque<Leader> leaders_; // the present one, and some of its successors
    std::list<Follower> followers_;
    std::uint32_t round_ = 0;
    std::vector<detail::Request> sends_;
};

} // namespace

std::unique_ptr<Member> form_from_survivors(Member& old)
{
    {
        const Reactor::Lock lock = old.reactor().lock();
        if (!old.begin_regrouping())
            throw Error(Cause::invalid, "survivors() can be called only once on a group");
        old.fail({Cause::closed,
                  concat("rank ", old.rank(), " has ended the group to form one of its survivors"),
                  {old.rank()}});
    }
    return Regrouping{old}.run();
}

} // namespace weft::runtime
