// Collectives on simulated clusters: their results, what they cost, and how they fail.
#include <bit>
#include <cmath>

#include "sim/cluster.h"
#include "sim/seeds.h"
#include "support/check.h"
#include "support/collective_case.h"

namespace weft::sim {

namespace {

using test::CollectiveCase;
using Links = Cluster::Links;
using Hosts = std::vector<coll::HostId>;

// One member's part in a case. Its buffers are freed as soon as it has ended, for ASan to watch.
struct Share {
    test::Bytes source;
    test::Bytes result;
    std::optional<int> error;
    std::string text;
    ErrorDetails details;
};

coll::Blocks blocks_of(const CollectiveCase& wanted, const std::vector<std::size_t>& counts)
{
    if (!wanted.is_uneven)
        return coll::Blocks{wanted.count * wanted.elements.size};
    std::vector<std::size_t> starts{0};
    for (const std::size_t count : counts)
        starts.push_back(starts.back() + count * wanted.elements.size);
    return coll::Blocks{std::move(starts)};
}

coll::Args args_for(const CollectiveCase& wanted, std::size_t rank, Share& share)
{
    const test::Elements& elements = wanted.elements;
    coll::Args call{
        .coll = static_cast<std::uint8_t>(wanted.kind), .context = &share, .flags = FI_COMPLETION};
    if (wanted.kind == FI_BARRIER)
        return call;
    call.datatype = elements.datatype == FI_VOID ? coll::Args::user_defined
                                                 : static_cast<std::uint8_t>(elements.datatype);
    call.op = wanted.reduces() ? static_cast<std::uint8_t>(elements.op) : coll::Args::none;
    call.root = coll::has_root(call.coll) ? static_cast<coll::Rank>(wanted.root) : 0;
    call.reducer = {find_kernel(elements.datatype, elements.op), elements.reduce, nullptr,
                    elements.size};
    call.result = coll::BufferRef{share.result.data()};
    call.source = wanted.kind == FI_BROADCAST ? call.result : coll::BufferRef{share.source.data()};
    if (wanted.has_blocks())
        call.blocks = blocks_of(wanted, wanted.counts(rank));
    else
        call.size = wanted.count * elements.size;
    if (wanted.kind == FI_ALLTOALL)
        call.result_blocks = blocks_of(wanted, wanted.result_counts(rank));
    return call;
}

// One case as a cluster carries it out: every member's share, and the result that each must get.
class Performance {
public:
    Performance(Cluster& cluster, const CollectiveCase& wanted)
        : shares(cluster.size()), expected(wanted.results()), cluster_(cluster), wanted_(wanted)
    {}

    void start(std::size_t rank) { start(rank, wanted_, expected[rank].size()); }
    void start(std::size_t rank, const CollectiveCase& own, std::size_t result_size)
    {
        Share& share = shares[rank];
        share.source = own.source(rank);
        share.result =
            own.kind == FI_BROADCAST && rank == own.root ? share.source : test::blank(result_size);
        CHECK_EQ(cluster_.start(rank, args_for(own, rank, share)), 0);
    }
    void start_all()
    {
        for (std::size_t rank = 0; rank < shares.size(); ++rank)
            start(rank);
    }

    void check_succeeded(std::size_t rank) const
    {
        const test::Note kind{"kind", wanted_.kind};
        const test::Note note{"rank", rank};
        const test::Note text{"text", shares[rank].text};
        CHECK_EQ(shares[rank].error.value_or(-1), 0);
        test::check_same(shares[rank].result, expected[rank]);
    }
    void check_all_succeeded() const
    {
        for (std::size_t rank = 0; rank < shares.size(); ++rank)
            check_succeeded(rank);
    }

    std::vector<Share> shares;
    const std::vector<test::Bytes> expected;

private:
    Cluster& cluster_;
    CollectiveCase wanted_;
};

void collect(Cluster& cluster)
{
    for (std::size_t rank = 0; rank < cluster.size(); ++rank) {
        for (Completions& completions = cluster.completions(rank);
             completions.ready() > 0 || completions.has_failure();) {
            const Failure outcome = completions.ready() > 0 ? Failure{completions.pop().entry, 0}
                                                            : completions.pop_failure().value();
            CHECK_EQ(outcome.entry.flags, FI_COLLECTIVE);
            Share& share = *static_cast<Share*>(outcome.entry.op_context);
            CHECK(!std::exchange(share.error, outcome.code));
            share.text = outcome.text;
            share.details = outcome.details;
            share.source = test::Bytes{};
            share.result = outcome.code == 0 ? test::Bytes{share.result} : test::Bytes{};
        }
    }
}

void run_for(Cluster& cluster, std::size_t ticks)
{
    for (bool is_busy = true; is_busy && ticks > 0; --ticks) {
        is_busy = cluster.tick();
        collect(cluster);
    }
}

void run_to_end(Cluster& cluster)
{
    run_for(cluster, 100'000);
    CHECK(!cluster.tick());
    for (std::size_t rank = 0; rank < cluster.size(); ++rank)
        CHECK(cluster.is_dead(rank) || cluster.is_clean(rank));
}

// One host, one each, in blocks, or anywhere.
Hosts any_hosts(std::size_t members, Random& random)
{
    const std::size_t count = random.pick<std::size_t>({1, members, 1 + random.up_to(members - 1)});
    const bool is_in_blocks = count == members || random.one_in(2);
    Hosts hosts(members);
    for (std::size_t rank = 0; rank < members; ++rank)
        hosts[rank] = is_in_blocks ? rank * count / members : random.below(count);
    return hosts;
}

Hosts hosts_of(std::size_t members, std::size_t each)
{
    Hosts hosts(members);
    for (std::size_t rank = 0; rank < members; ++rank)
        hosts[rank] = rank / each;
    return hosts;
}

CollectiveCase any_case(Random& random, std::size_t members,
                        std::optional<fi_collective_op> kind = {})
{
    test::Random own{random.any()};
    return CollectiveCase::draw(
        own, members, members <= 6 && random.one_in(4) ? 3_MiB : 4_MiB / (16 + members), kind);
}

std::size_t most_members()
{
    return test::sanitized() && !test::soaking() ? 128 : 1024;
}

} // namespace

TEST(collectives_in_flight_together_give_the_reference_results)
{
    for_each_seed(100, [](Random& random) {
        Cluster cluster{any_hosts(1 + random.size_up_to(33), random), Links::rough, random};
        std::deque<Performance> performances;
        for (std::size_t count = 1 + random.below(4); count > 0; --count)
            performances.emplace_back(cluster, any_case(random, cluster.size()));

        // Each member at its own pace.
        std::vector<std::size_t> started(cluster.size());
        for (std::size_t left = cluster.size() * performances.size(); left > 0;
             run_for(cluster, random.one_in(4))) {
            if (const std::size_t rank = random.below(cluster.size());
                started[rank] < performances.size()) {
                performances[started[rank]++].start(rank);
                --left;
            }
        }
        run_to_end(cluster);
        for (const Performance& performance : performances)
            performance.check_all_succeeded();
    });
}

TEST(collectives_of_up_to_1024_members_give_the_reference_results)
{
    for_each_seed(test::sanitized() ? 4 : 1, [](Random& random) {
        Cluster cluster{any_hosts(most_members() - random.up_to(most_members() / 2), random),
                        Links::rough, random};
        for (int kind = FI_BARRIER; kind <= FI_GATHER; ++kind) {
            test::Random own{random.any()};
            CollectiveCase wanted =
                CollectiveCase::draw(own, cluster.size(), kind == FI_ALLTOALL ? 1 : 64_KiB,
                                     static_cast<fi_collective_op>(kind));
            // With counts, an all-to-all would make a million connections.
            wanted.is_uneven &= kind != FI_ALLTOALL;
            Performance performance{cluster, wanted};
            performance.start_all();
            run_to_end(cluster);
            performance.check_all_succeeded();
        }
    });
}

TEST(a_buffer_with_more_segments_than_schedules_gives_the_reference_results)
{
    Random random{0};
    for (const Hosts& hosts : {Hosts{0, 0}, Hosts{0, 1}, Hosts{0, 1, 0}}) {
        Cluster cluster{hosts, Links::rough, random};
        for (const fi_collective_op kind : {FI_ALLREDUCE, FI_BROADCAST, FI_REDUCE}) {
            Performance performance{cluster,
                                    CollectiveCase::plain(kind, hosts.size(), 7_MiB / 8 + 1)};
            performance.start_all();
            run_to_end(cluster);
            performance.check_all_succeeded();
        }
    }
}

TEST(rounds_grow_with_the_logarithm_of_the_members)
{
    Random random{0};
    for (const std::size_t members : {std::size_t{8}, std::size_t{61}, most_members()}) {
        Cluster cluster{hosts_of(members, members == 61 ? 61 : 4), Links::steady, random};
        const auto log = static_cast<std::size_t>(std::bit_width(members - 1));
        for (int kind = FI_BARRIER; kind <= FI_GATHER; ++kind) {
            for (const std::size_t bytes : {std::size_t{8}, 40_KiB}) {
                CollectiveCase wanted =
                    CollectiveCase::plain(static_cast<fi_collective_op>(kind), members, bytes / 8);
                wanted.count = wanted.has_blocks() ? wanted.count / members + 1 : wanted.count;
                if (kind == FI_ALLTOALL && bytes > 8 && members > 256)
                    continue; // The small one is relayed too.
                const test::Note note{"members", members};
                const test::Note of{"kind", kind};
                Performance performance{cluster, wanted};
                performance.start_all();
                CHECK_LE(cluster.settle(), (bytes == 8 && !wanted.has_blocks() ? 2 : 4) * log + 4);
                collect(cluster);
                performance.check_all_succeeded();
            }
        }
    }
}

TEST(a_large_allreduce_sends_little_more_than_twice_its_size_from_each_member)
{
    Random random{0};
    const std::vector<Hosts> placements{hosts_of(2, 2),
                                        hosts_of(17, 17),
                                        hosts_of(13, 1),
                                        hosts_of(24, 8),
                                        hosts_of(17, 8),
                                        any_hosts(100, random),
                                        hosts_of(most_members(), 12)};
    for (const Hosts& hosts : placements) {
        const std::size_t size = hosts.size() > 24 ? 128_KiB : 1_MiB;
        const test::Note note{"members", hosts.size()};
        Cluster cluster{hosts, Links::steady, random};
        Performance performance{cluster,
                                CollectiveCase::plain(FI_ALLREDUCE, hosts.size(), size / 8)};
        performance.start_all();
        run_to_end(cluster);
        performance.check_all_succeeded();
        for (std::size_t rank = 0; rank < hosts.size(); ++rank)
            CHECK_LT(cluster.bytes_sent_by(rank), size * 21 / 10);
    }
}

TEST(data_crosses_the_network_once_for_each_host)
{
    constexpr std::size_t members = 18;
    constexpr std::size_t size = members * 64_KiB;
    Hosts hosts(members);
    for (std::size_t rank = 0; rank < members; ++rank)
        hosts[rank] = rank % 3;

    // In thirds of the whole. An allreduce brings a host its share twice, and then the two others'.
    for (const auto& [kind, thirds] : {std::pair{FI_BROADCAST, 3},
                                       {FI_ALLGATHER, 2},
                                       {FI_REDUCE_SCATTER, 2},
                                       {FI_ALLREDUCE, 4},
                                       {FI_REDUCE, 0}}) {
        const test::Note note{"kind", kind};
        Random random{0};
        Cluster cluster{hosts, Links::steady, random};
        CollectiveCase wanted = CollectiveCase::plain(kind, members, size / 8);
        wanted.count /= wanted.has_blocks() ? members : 1;
        wanted.root = 3;
        Performance performance{cluster, wanted};
        performance.start_all();
        run_to_end(cluster);
        performance.check_all_succeeded();
        for (const coll::HostId host : {1, 2})
            CHECK_LT(cluster.bytes_received_from_afar(host), size * thirds / 3 + size / 100);
    }
}

TEST(a_floating_point_allreduce_gives_all_the_same_bits_whatever_the_timing)
{
    for_each_seed(16, [](Random& random) {
        const Hosts hosts = any_hosts(3 + random.below(15), random);
        std::vector<std::vector<float>> inputs(
            hosts.size(), std::vector<float>(random.pick<std::size_t>({1, 500, 40'000})));
        for (std::vector<float>& input : inputs)
            for (float& value : input)
                value = std::ldexp(static_cast<float>(random.below(2001)) - 1000.1F,
                                   static_cast<int>(random.below(20)));

        std::optional<std::vector<float>> first;
        for (int run = 0; run < 2; ++run) {
            Hosts renamed = hosts;
            const coll::HostId mask = random.any();
            for (coll::HostId& host : renamed)
                host ^= mask;
            Cluster cluster{renamed, Links::rough, random};
            std::vector<std::vector<float>> sums = inputs;
            for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
                const coll::BufferRef both{sums[rank].data()};
                CHECK_EQ(cluster.start(rank, {.coll = FI_ALLREDUCE,
                                              .datatype = FI_FLOAT,
                                              .op = FI_SUM,
                                              .reducer = {.kernel = find_kernel(FI_FLOAT, FI_SUM),
                                                          .element_size = 4},
                                              .source = both,
                                              .result = both,
                                              .size = 4 * sums[rank].size()}),
                         0);
            }
            cluster.settle();
            first = first.value_or(sums.front());
            CHECK(*first != inputs.front());
            for (const std::vector<float>& sum : sums)
                CHECK(sum == *first);
        }
    });
}

TEST(members_that_disagree_all_hear_of_it_and_go_on)
{
    for_each_seed(100, [](Random& random) {
        Cluster cluster{any_hosts(2 + random.size_up_to(20), random), Links::rough, random};
        const CollectiveCase wanted = any_case(
            random, cluster.size(), static_cast<fi_collective_op>(1 + random.below(FI_GATHER)));
        const std::size_t odd_one = random.below(cluster.size());
        CollectiveCase other = wanted;
        if (random.one_in(3))
            other = any_case(random, cluster.size(),
                             static_cast<fi_collective_op>(
                                 (wanted.kind + 1 + random.below(FI_GATHER)) % (FI_GATHER + 1)));
        else if (random.one_in(2) && wanted.elements.datatype == FI_UINT64)
            other.elements.datatype = FI_INT64;
        else
            other.count += 1 + random.up_to(64_KiB / other.elements.size / cluster.size());
        const bool may_agree = other.kind == wanted.kind && wanted.is_uneven &&
                               other.count != wanted.count &&
                               other.counts(odd_one) == wanted.counts(odd_one);
        if (may_agree)
            return;

        Performance torn{cluster, wanted};
        Performance next{cluster, any_case(random, cluster.size())};
        for (std::size_t rank = 0; rank < cluster.size(); ++rank) {
            if (rank == odd_one)
                torn.start(rank, other, other.results()[rank].size());
            else
                torn.start(rank);
            next.start(rank);
        }
        run_to_end(cluster);
        for (const Share& share : torn.shares) {
            CHECK_EQ(share.error.value_or(0), FI_EINVAL);
            CHECK_CONTAINS(share.text, "the members disagree");
        }
        next.check_all_succeeded();
    });
}

// libweftgroup relies on this to know that all ranks are in the same broadcast.
TEST(members_that_disagree_in_many_ways_all_get_the_lowest_and_the_highest_call)
{
    for_each_seed(100, [](Random& random) {
        Cluster cluster{any_hosts(2 + random.size_up_to(20), random), Links::rough, random};
        Performance torn{cluster, CollectiveCase::plain(FI_BARRIER, cluster.size(), 0)};
        std::vector<std::tuple<int, int, std::size_t>> calls;
        for (std::size_t rank = 0; rank < cluster.size(); ++rank) {
            const std::size_t count = rank == 0 ? 1 : random.pick<std::size_t>({2, 3, 5000});
            CollectiveCase own = CollectiveCase::plain(random.one_in(8) ? FI_REDUCE : FI_BROADCAST,
                                                       cluster.size(), count);
            own.root = random.one_in(8) ? 1 : 0;
            torn.start(rank, own, 8 * count);
            calls.emplace_back(own.kind, own.root, 8 * count);
        }
        run_to_end(cluster);
        const auto [lowest, highest] = std::ranges::minmax(calls);
        for (const Share& share : torn.shares) {
            CHECK_EQ(share.details.calls.size(), 2);
            for (const std::size_t end : {0, 1}) {
                const fi_weft_call& call = share.details.calls[end];
                CHECK((end == 0 ? lowest : highest) ==
                      std::tuple<int, int, std::size_t>(call.coll, call.root, call.size));
                CHECK(calls.at(call.rank) == (end == 0 ? lowest : highest));
            }
        }
    });
}

TEST(joins_that_are_alike_but_of_different_sets_give_no_result)
{
    Random random{0};
    std::array<std::optional<int>, 4> errors;
    Cluster swapped{hosts_of(2, 1), Links::steady, random, false};
    swapped.join(0, {0, 1}, errors[0]);
    swapped.join(1, {1, 0}, errors[1]);
    swapped.settle();
    CHECK(errors[0] == FI_EINVAL && errors[1] == FI_EINVAL);

    // Here the first two have the ranks that they expect of each other, and both joins succeed.
    Cluster crossed{hosts_of(4, 1), Links::steady, random, false};
    crossed.join(0, {0, 1, 2}, errors[0]);
    crossed.join(1, {0, 1, 3}, errors[1]);
    crossed.join(2, {0, 1, 2}, errors[2]);
    crossed.join(3, {0, 1, 3}, errors[3]);
    crossed.settle();
    CHECK(errors[0] == 0 && errors[1] == 0);
    Performance barrier{crossed, CollectiveCase::plain(FI_BARRIER, 4, 0)};
    barrier.start(0);
    barrier.start(1);
    run_for(crossed, 1000);
    for (const std::size_t rank : {0, 1})
        CHECK_CONTAINS(barrier.shares[rank].text, "joined different groups");
}

// A rogue can split the others into those that go on and those that do not, as if these had never
// called. So they must leave to be sure of an end.
TEST(a_member_that_sends_nonsense_harms_no_memory_and_the_others_can_leave)
{
    for_each_seed(200, [](Random& random) {
        Cluster cluster{any_hosts(2 + random.below(6), random), Links::rough, random};
        const std::size_t rogue = random.below(cluster.size());
        Performance under_way{cluster, any_case(random, cluster.size())};
        under_way.start_all();
        for (int count = 0; count < 12; ++count, run_for(cluster, random.below(3))) {
            const auto number = [&] { return random.one_in(4) ? random.any() : random.below(9); };
            const bool is_control = random.one_in(2);
            std::vector<std::uint32_t> words(1 + random.size_up_to(is_control ? 80 : 20'000));
            std::generate_n(words.begin(), std::min<std::size_t>(words.size(), 80), number);
            const Bytes payload = std::as_bytes(std::span{words});
            cluster.forge(rogue, (rogue + 1 + random.below(cluster.size() - 1)) % cluster.size(),
                          random.below(2),
                          is_control ? coll::Tag::control_channel : random.below(2),
                          payload.first(payload.size() - random.below(5)), number());
        }
        cluster.kill(rogue);
        run_for(cluster, 100'000);
        for (std::size_t rank = 0; rank < cluster.size(); ++rank)
            cluster.group(rank).leave();
        run_for(cluster, 100'000);
        for (std::size_t rank = 0; rank < cluster.size(); ++rank)
            CHECK(rank == rogue || under_way.shares[rank].error);
    });
}

TEST(a_member_that_dies_or_leaves_at_any_moment_hangs_nobody)
{
    std::size_t cut_short = 0;
    const bool ran_all = for_each_seed(200, [&](Random& random) {
        Cluster cluster{any_hosts(2 + random.size_up_to(24), random), Links::rough, random};
        const std::size_t victim = random.below(cluster.size());
        const bool dies = random.one_in(2);
        Performance under_way{cluster, any_case(random, cluster.size())};
        Performance later{cluster, any_case(random, cluster.size())};
        under_way.start_all();
        run_for(cluster, random.up_to(60));
        if (dies)
            cluster.kill(victim);
        else
            cluster.group(victim).leave();

        // One may be too late to call, and must hold up nobody.
        const std::size_t absent = random.below(cluster.size());
        for (std::size_t rank = 0; rank < cluster.size();
             ++rank, run_for(cluster, random.one_in(4))) {
            if (rank != victim && rank != absent)
                later.start(rank);
        }
        run_to_end(cluster);

        for (std::size_t rank = 0; rank < cluster.size(); ++rank) {
            const test::Note note{"rank", rank};
            const std::optional<int> error = under_way.shares[rank].error;
            CHECK(error || (rank == victim && dies));
            if (error == 0)
                under_way.check_succeeded(rank);
            cut_short += error > 0 ? 1 : 0;
            if (rank != victim && rank != absent) {
                CHECK_GT(later.shares[rank].error.value_or(0), 0);
                CHECK_EQ(later.shares[rank].details.rank, static_cast<int>(victim));
            }
        }
    });
    CHECK(cut_short > 0 || !ran_all);
}

} // namespace weft::sim
