// Ranks that die, stop or come late while the others regroup.
#include "collectives.h"
#include "joining/bootstrap.h"
#include "ranks.h"
#include "text.h"

#include <rdma/fi_tagged.h>

#include <csignal>
#include <ctime>

#include <map>

namespace weft::test {

namespace {

using runtime::Communicator;

struct Death {
    // Of its messages about regrouping, how many leave first. It dies at the latest when it has
    // regrouped, and with none given, before it starts.
    std::optional<int> sends{};
    std::chrono::microseconds delay{};
};

struct Plot {
    int size;
    std::map<int, Death> deaths;
};

void die_after(std::chrono::nanoseconds delay)
{
    if (delay == 0ns)
        raise(SIGKILL);
    sigevent event{};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGKILL;
    timer_t timer{};
    const itimerspec time{{}, {0, delay.count()}};
    if (timer_create(CLOCK_MONOTONIC, &event, &timer) != 0 ||
        timer_settime(timer, 0, &time, nullptr) != 0)
        raise(SIGKILL);
}

void arrange(const Death& death, Communicator& comm)
{
    if (!death.sends)
        raise(SIGKILL);
    static Death plan = death;
    const auto lock = comm.progress().lock();
    fid_ep* endpoint = comm.progress().endpoint().handle();
    static const fi_ops_tagged* const real = endpoint->tagged;
    static fi_ops_tagged counting = *real;
    counting.sendmsg = [](fid_ep* from, const fi_msg_tagged* message, std::uint64_t flags) {
        if (runtime::Tag{message->tag}.channel() == runtime::Channel::shrink &&
            (*plan.sends)-- == 0)
            die_after(plan.delay);
        return real->sendmsg(from, message, flags);
    };
    endpoint->tagged = &counting;
}

std::vector<int> gather_first_ranks(Communicator& comm, int own)
{
    std::vector<int> all(comm.size());
    fi_weft_collective call = runtime::call_on_bytes(FI_ALLGATHER, sizeof own);
    call.buf = &own;
    call.result = all.data();
    comm.start_ordered([&] { return comm.collective(call); }).finish();
    return all;
}

// Of the first group that a rank gets from the survivors.
struct FirstGroup {
    int rank;
    int size;
    int blamed = -1;
};

// The living regroup until they have a group that works. It must have them all, and no others.
class Trial {
public:
    explicit Trial(Plot plot)
        : plot_{std::move(plot)}, job_{static_cast<std::size_t>(plot_.size),
                                       [this](Rank& rank) { play(rank); }}
    {}

    void check()
    {
        const Note note{"plot", text()};
        std::vector<FirstGroup> groups;
        for (const int rank : living()) {
            job_[rank].sleep_until_readable();
            groups.push_back(job_[rank].read_value<FirstGroup>());
            job_[rank].join();
        }
        CHECK(std::ranges::adjacent_find(groups, std::greater_equal{}, &FirstGroup::rank) ==
              groups.end());
        for (const FirstGroup& group : groups) {
            CHECK_EQ(group.size, groups[0].size);
            CHECK_EQ(std::ranges::count(groups, group.blamed, &FirstGroup::rank), 0);
        }
    }

private:
    std::vector<int> living() const
    {
        std::vector<int> ranks = counting<int>(plot_.size);
        std::erase_if(ranks, [&](int rank) { return plot_.deaths.contains(rank); });
        return ranks;
    }

    std::string text() const
    {
        std::string text = runtime::concat(plot_.size, " ranks");
        for (const auto& [rank, death] : plot_.deaths)
            text += runtime::concat("; ", rank, " dies ", death.delay.count(), " us after ",
                                    death.sends.value_or(-1), " sends");
        return text;
    }

    void play(Rank& rank) const
    {
        const int own = static_cast<int>(rank.index);
        const Note note{"plot", text()};
        auto comm = runtime::bootstrap_through(board_.for_rank(rank), own, plot_.size, {});
        rank.barrier();
        if (const auto death = plot_.deaths.find(own); death != plot_.deaths.end())
            arrange(death->second, *comm);

        comm = runtime::shrink(*comm);
        if (plot_.deaths.contains(own))
            raise(SIGKILL);
        FirstGroup first{comm->rank(), comm->size()};
        for (bool is_first = true; comm->size() > std::ssize(living()); is_first = false) {
            try {
                gather_first_ranks(*comm, own);
                fail("a group works without one of its ranks");
            } catch (const Error& error) {
                // A living rank is named only for having ended the group.
                if (is_first && error.cause() != Cause::closed)
                    first.blamed = error.ranks().front();
            }
            comm = runtime::shrink(*comm);
        }
        CHECK(gather_first_ranks(*comm, own) == living());
        rank.launcher.write_value(first);
    }

    const Plot plot_;
    const Board board_;
    Job job_;
};

// Side by side, since they mostly wait.
void check_plots(const std::vector<Plot>& plots)
{
    std::deque<Trial> trials;
    for (const Plot& plot : plots)
        trials.emplace_back(plot);
    for (Trial& trial : trials)
        trial.check();
}

// The lowest ranks lead, so they die more often.
Plot plot_of_seed(std::uint64_t seed)
{
    Random random{soak_seed() + seed};
    Plot plot{3 + static_cast<int>(random.below(6)), {}};
    const auto below = [&](int bound) { return static_cast<int>(random.below(bound)); };
    for (int count = 2 + below(std::min(3, plot.size - 2)); std::ssize(plot.deaths) < count;) {
        const int rank = below(2) ? below(plot.size) : static_cast<int>(plot.deaths.size());
        Death& death = plot.deaths[rank];
        if (below(5) > 0)
            death.sends = below(rank <= 1 || below(3) == 0 ? 2 * plot.size : 3);
        death.delay = std::chrono::microseconds{below(2) * below(1 << below(15))};
    }
    return plot;
}

[[maybe_unused]] const bool seeded_cases_added = [] {
    constexpr std::uint64_t at_once = 4;
    for (std::uint64_t first = 0; first < (soaking() ? 200 : 2 * at_once); first += at_once) {
        add_group_case(runtime::concat("survivors_agree_under_seeded_kills_from_", first), [first] {
            std::vector<Plot> plots;
            std::ranges::transform(counting(at_once, first), std::back_inserter(plots),
                                   plot_of_seed);
            check_plots(plots);
        });
    }
    return true;
}();

} // namespace

// It sends the names to three others, and then the commit.
GROUP_TEST(survivors_agree_whichever_message_is_their_leaders_last)
{
    std::vector<Plot> plots(6);
    for (int sends = 0; sends < std::ssize(plots); ++sends)
        plots[sends] = {5, {{0, {sends}}, {2, {}}}};
    check_plots(plots);
}

GROUP_TEST(survivors_leave_out_a_rank_that_dies_while_it_waits_for_a_slow_one)
{
    const std::string tracker = free_tracker_address();
    Job job{4, [&](Rank& rank) {
                const int own = static_cast<int>(rank.index);
                Group group = Group::join(tracker, own, 4);
                rank.barrier();
                if (own == 1)
                    die_after(100ms);
                if (own == 3)
                    rank.launcher.await();
                group = group.survivors();
                CHECK(group.allgather(own) == std::vector({0, 2, 3}));
            }};
    wait_until([&] { return job[1].has_ended(); });
    job[3].signal();
    for (const int rank : {0, 2, 3})
        job[rank].join();
}

TEST(survivors_name_a_rank_that_lives_but_does_not_come_and_it_does_not_go_on_alone)
{
    for (const int late : {0, 1}) {
        const Board board;
        Job{3,
            [&](Rank& rank) {
                const int own = static_cast<int>(rank.index);
                Group group = Group::join(own, 3, board.for_rank(rank), {.timeout = 1s});
                const auto is_refused = [&] {
                    CHECK(blames(throws(Cause::timeout, {"rank " + std::to_string(late)},
                                        [&] { group.survivors(); }),
                                 {late}));
                };
                rank.barrier();
                if (own == late)
                    throws(Cause::closed, {"has ended the group"}, [&] { group.barrier(); });
                else
                    is_refused();
                rank.barrier();
                if (own == late)
                    is_refused();
            }}
            .join();
    }
}

TEST(survivors_go_on_without_a_silent_host_that_had_all_the_lowest_ranks)
{
    enter_private_host();
    const OtherHost other;
    other.lay_wire();
    const Setting interface {
        "FI_WEFT_IFACE", "wire"
    };
    const Setting timeout{"FI_WEFT_TIMEOUT", "300ms"};
    const Board board;
    Job job{6, [&](Rank& rank) {
                const int own = static_cast<int>(rank.index);
                if (own < 4)
                    other.enter();
                Group group = Group::join(own, 6, board.for_rank(rank));
                rank.barrier();
                if (own < 4)
                    sleep_forever();
                if (own == 4)
                    drop_tcp_packets();
                throws(Cause::network, {"is lost"}, [&] { group.receive<int>(0); });
                group = group.survivors();
                CHECK(group.allgather(own) == std::vector({4, 5}));
            }};
    for (const int rank : {4, 5})
        job[rank].join();
}

TEST(survivors_that_reach_their_leader_but_not_each_other_are_all_told_so)
{
    const std::string tracker = free_tracker_address();
    Job{3,
        [&](Rank& rank) {
            Group group = Group::join(tracker, static_cast<int>(rank.index), 3);
            const Setting key{"FI_WEFT_KEY", rank.index == 2 ? "changed meanwhile" : nullptr};
            stderr_of([&] {
                throws(Cause::network, {"cannot form a group"}, [&] { group.survivors(); });
            });
        }}
        .join();
}

} // namespace weft::test
