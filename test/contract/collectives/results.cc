// What collectives give, on real links.
#include "members.h"

#include "support/job.h"
#include "support/network.h"

#include <algorithm>
#include <cfenv>

namespace weft::test {

namespace {

std::size_t most_bytes_among(std::size_t members)
{
    return (in_guest() ? 1 * MiB : 6 * MiB) / members / (members <= 3 ? 1 : 4);
}

// One of each kind, a few in flight at a time.
void check_every_kind(Members& members, std::uint64_t seed)
{
    const Note size{"members", members.size()};
    const Note note{"seed", seed};
    Random random{seed};
    std::deque<std::deque<Part>> in_flight;
    for (int kind = FI_BARRIER; kind <= FI_GATHER; ++kind) {
        in_flight.push_back(members.start(CollectiveCase::draw(random, members.size(),
                                                               most_bytes_among(members.size()),
                                                               static_cast<fi_collective_op>(kind)),
                                          &random));
        for (; !in_flight.empty() && (kind == FI_GATHER || random.below(2) == 0);
             in_flight.pop_front())
            for (const Part& part : in_flight.front())
                part.check();
    }
}

// A soak takes every size up to 17.
void check_groups_of(std::initializer_list<std::size_t> sizes,
                     const std::function<const char*(std::size_t)>& links = {})
{
    for (std::size_t count = 1; count <= 17; ++count) {
        if (!soaking() && std::ranges::count(sizes, count) == 0)
            continue;
        Members members{count, for_groups, links};
        members.join();
        for (std::uint64_t seed = 0; seed < (soaking() && !in_guest() ? 20 : 1); ++seed)
            check_every_kind(members, soak_seed() + 100 * seed + count);
    }
}

} // namespace

TEST_ON_EACH_LINK(every_collective_gives_the_reference_results)
{
    if (in_guest())
        check_groups_of({3});
    else
        check_groups_of({1, 2, 3, 7, 17});
}

TEST(every_collective_gives_the_reference_results_on_mixed_links)
{
    check_groups_of({5, 12}, [](std::size_t rank) { return rank % 3 == 1 ? "tcp" : "shm,tcp"; });
}

TEST(processes_on_two_hosts_reduce_within_each_first)
{
    constexpr std::size_t ranks = 5;
    enter_private_host();
    const OtherHost other;
    other.lay_wire();
    const Setting interface {
        "FI_WEFT_IFACE", "wire"
    };
    Job{ranks,
        [&](Rank& rank) {
            if (rank.index % 2 == 1)
                other.enter();
            Member member;
            rank.introduce({&member.endpoint});
            member.join_all(ranks);

            constexpr std::size_t size = 1 * MiB;
            Random own{rank.index};
            const auto perform = [&](const CollectiveCase& wanted) {
                Part part{wanted, rank.index, wanted.results()[rank.index], &own};
                part.start(member);
                part.check();
            };
            perform(CollectiveCase::plain(FI_ALLREDUCE, ranks, size / 8));
            CHECK_LT(member.endpoint.counters().on(LinkKind::tcp, Counter::bytes_sent),
                     size / 2 + 4 * KiB);
            CHECK_GT(member.endpoint.counters().on(LinkKind::shm, Counter::bytes_sent), size / 2);

            Random common{soak_seed()};
            for (int round = 0; round < (soaking() ? 300 : 12); ++round)
                perform(CollectiveCase::draw(common, ranks, size));
        }}
        .join();
}

TEST(collectives_lose_nothing_when_connections_are_reset)
{
    enter_private_host();
    Members members{3, for_groups, [](std::size_t) { return "tcp"; }};
    members.join();
    Random random{0};
    for (const fi_collective_op kind : {FI_ALLREDUCE, FI_ALLTOALL, FI_BROADCAST}) {
        const std::deque<Part> parts =
            members.start(CollectiveCase::plain(kind, 3, 100'000), &random);
        for (int polls = 0; polls < 3; ++polls)
            poll_attached();
        reset_connections();
        for (const Part& part : parts)
            part.check();
    }
    CHECK_GT(members[0].endpoint.counters().total(Counter::reconnects), 0);
}

TEST_ON_EACH_LINK(a_collective_goes_on_while_members_compute_or_sleep)
{
    Members members{3, {.caps = for_groups.caps, .wait_obj = FI_WAIT_UNSPEC}};
    for (Member& member : members) {
        member.endpoint.detach();
        member.membership = member.start_join(first_addresses(3));
    }
    for (const Member& member : members) {
        std::uint32_t event = 0;
        fi_eq_entry entry{};
        CHECK_EQ(fi_eq_sread(member.eq(), &event, &entry, sizeof entry, patience_ms, 0),
                 sizeof entry);
    }

    const std::deque<Part> parts = members.start(CollectiveCase::plain(FI_ALLREDUCE, 3, 100'000));
    for (Member& member : members)
        CHECK(member.endpoint.take_entries(member.endpoint.send_cq(), patience_ms));
    for (const Part& part : parts)
        part.check();
}

TEST_ON_EACH_LINK(a_fence_of_the_application_holds_up_no_collective_and_no_news)
{
    Members members{2};
    members.join();
    members[0].endpoint.send(B, 4 << 20);
    const Op& fenced = members[0].endpoint.send(B, 8, {.flags = FI_FENCE});
    members.check(CollectiveCase::plain(FI_ALLREDUCE, 2, 100'000));
    members[0].membership.reset();
    fails_with(FI_ESHUTDOWN, members[1].start_barrier());

    members[1].endpoint.receive(4 << 20);
    succeeds(fenced);
}

TEST(a_reduction_does_not_depend_on_the_floating_point_mode)
{
    Members members{2};
    members.join();
    std::array values{1.0F, 1e-20F};
    std::array<Op*, 2> ops{};
    CHECK_EQ(std::fesetround(FE_UPWARD), 0);
    for (std::size_t rank = 0; rank < 2; ++rank) {
        ops[rank] = &members[rank].endpoint.incoming(0);
        CHECK_EQ(fi_allreduce(members[rank].ep(), &values[rank], 1, nullptr, &values[rank], nullptr,
                              members[rank].group(), FI_FLOAT, FI_SUM, 0, ops[rank]),
                 0);
    }
    for (std::size_t rank = 0; rank < 2; ++rank) {
        succeeds(*ops[rank]);
        CHECK(values[rank] == 1.0F);
    }
    CHECK_EQ(std::fegetround(), FE_UPWARD);
}

TEST_ON_EACH_LINK(a_collective_takes_no_receive_of_the_application_and_waits_for_every_member)
{
    Members members{3,
                    {.caps = for_groups.caps | FI_SOURCE_ERR,
                     .separate_queues = true,
                     .counted = FI_SEND | FI_RECV}};
    Endpoint& first = members[0].endpoint;
    const Op& any_tagged = first.receive(8, {.ignore = any_tag});
    const Op& any_untagged = first.receive(8, untagged);
    members.join();
    members.check(CollectiveCase::plain(FI_ALLGATHER, 3, 50'000));

    const Op& early = members[0].start_barrier();
    const Op& second = members[1].start_barrier();
    check_pending(early);
    check_pending(second);
    succeeds(members[2].start_barrier());
    succeeds(second);
    CHECK_EQ(succeeds(early).queue, first.send_cq());
    CHECK_EQ(fi_cntr_read(first.counter(FI_SEND)) + fi_cntr_read(first.counter(FI_RECV)), 0);
    check_delivered(members[1].endpoint.send(0, 8), any_tagged);
    check_delivered(members[2].endpoint.send(0, 8, untagged), any_untagged);
}

TEST(many_collectives_can_be_in_flight_and_more_are_refused_for_now)
{
    Members members{2};
    members.join();
    std::vector<const Op*> barriers(1024);
    for (const Op*& barrier : barriers)
        barrier = &members[0].start_barrier();
    CHECK_EQ(fi_barrier(members[0].ep(), members[0].group(), nullptr), -FI_EAGAIN);
    for (const Op* barrier : barriers) {
        succeeds(members[1].start_barrier());
        succeeds(*barrier);
    }
}

TEST(a_selective_queue_hears_only_of_the_collectives_that_ask)
{
    Members members{1, {.caps = for_groups.caps, .selective = true}};
    members.join();
    check_pending(members[0].start_barrier());
    members.check(CollectiveCase::plain(FI_BARRIER, 1, 0));
}

TEST(a_collective_can_have_its_buffers_in_pieces)
{
    Members members{2};
    members.join();
    for (const fi_collective_op kind :
         {FI_ALLREDUCE, FI_ALLTOALL, FI_REDUCE_SCATTER, FI_ALLGATHER}) {
        const Note note{"kind", kind};
        const CollectiveCase wanted = CollectiveCase::plain(kind, 2, 5000);
        const std::vector<Bytes> expected = wanted.results();
        std::array sources{wanted.source(0), wanted.source(1)};
        std::vector<Op*> ops;
        for (std::size_t rank = 0; rank < 2; ++rank) {
            Op& op = *ops.emplace_back(&members[rank].endpoint.incoming(expected[rank].size()));
            const auto split = [](Bytes& bytes, std::size_t at) {
                return std::array<fi_ioc, 2>{
                    {{bytes.data(), at}, {&bytes[8 * at], bytes.size() / 8 - at}}};
            };
            const std::array source = split(sources[rank], 7);
            std::array result = split(op.buffer, 4001);
            const fi_msg_collective msg{source.data(), nullptr, 2,  members[rank].group(), 0, kind,
                                        FI_UINT64,     FI_SUM,  &op};
            CHECK_EQ(members[rank].ep()->collective->msg(members[rank].ep(), &msg, result.data(),
                                                         nullptr, 2, 0),
                     0);
        }
        for (std::size_t rank = 0; rank < 2; ++rank) {
            succeeds(*ops[rank]);
            check_same(ops[rank]->buffer, expected[rank]);
        }
    }
}

// A round may also carry credit, or be slow enough for the progress thread to step in.
TEST(a_tcp_allreduce_takes_one_write_though_each_is_acknowledged)
{
    Members members{2, for_groups, [](std::size_t) { return "tcp"; }};
    members.join();
    const CollectiveCase wanted = CollectiveCase::plain(FI_ALLREDUCE, 2, 1024);
    Endpoint& first = members[0].endpoint;
    const auto writes = [&] { return first.counters().on(LinkKind::tcp, Counter::writes); };

    std::uint64_t fewest = UINT64_MAX;
    for (int round = 0; round < 1000 && fewest > 1; ++round) {
        const std::uint64_t before = writes();
        const std::deque<Part> parts = members.start(wanted);
        // Only while it waits, since a poll with nothing else to do does send the ACK.
        for (std::size_t rank = 0; rank < 2; ++rank) {
            while (!parts[rank].op().done())
                members[rank].endpoint.poll(members[rank].endpoint.send_cq());
            parts[rank].check();
        }
        fewest = std::min(fewest, writes() - before);
    }
    CHECK_EQ(fewest, 1);
}

} // namespace weft::test
