// Members that die, leave or disagree.
#include "members.h"

#include "support/job.h"
#include "support/network.h"

namespace weft::test {

namespace {

void check_all_fail(const std::deque<Part>& parts, int error,
                    std::initializer_list<std::string_view> words)
{
    for (const Part& part : parts)
        for (const std::string_view word : words)
            CHECK_CONTAINS(fails_with(error, part.op()).text, word);
}

} // namespace

TEST_ON_EACH_LINK(a_killed_member_fails_the_collective_of_every_other_and_they_can_join_again)
{
    constexpr std::size_t ranks = 6;
    for (const std::size_t count : {1, 200'000}) {
        const Note note{"count", count};
        Job job{ranks, [&](Rank& rank) {
                    Member member;
                    rank.introduce({&member.endpoint});
                    member.join_all(ranks);
                    const CollectiveCase wanted = CollectiveCase::plain(FI_ALLREDUCE, ranks, count);
                    const Bytes expected = wanted.results()[rank.index];
                    for (bool is_first = true;; is_first = false) {
                        Part part{wanted, rank.index, expected};
                        part.start(member);
                        if (const Completion& entry = finishes(part.op()); entry.err != 0) {
                            CHECK_CONTAINS(entry.text, "member 5 is lost");
                            break;
                        }
                        part.check();
                        if (is_first)
                            rank.launcher.signal();
                    }
                    CHECK_NE(finishes(member.start_barrier()).err, 0);

                    member.join_all(ranks - 1);
                    succeeds(member.start_barrier());
                }};
        for (std::size_t rank = 0; rank < ranks; ++rank)
            job[rank].await();
        CHECK(job[ranks - 1].kill());
        for (std::size_t rank = 0; rank + 1 < ranks; ++rank)
            job[rank].join();
    }
}

TEST(a_member_on_a_host_that_falls_silent_fails_the_others_at_the_timeout)
{
    enter_private_host();
    const Setting timeout{"FI_WEFT_TIMEOUT", "300ms"};
    Members members{4, for_groups, [](std::size_t rank) { return rank == 3 ? "tcp" : "shm,tcp"; }};
    members.join();
    members.check(CollectiveCase::plain(FI_BARRIER, 4, 0));
    stderr_of([&] {
        drop_tcp_packets();
        reset_connections();
        check_all_fail(members.start(CollectiveCase::plain(FI_BROADCAST, 4, 1)), FI_ETIMEDOUT,
                       {"is lost"});
    });
}

TEST_ON_EACH_LINK(members_that_disagree_are_all_told_how_and_the_group_goes_on)
{
    Members members{5};
    members.join();
    const CollectiveCase wanted = CollectiveCase::plain(FI_REDUCE, 5, 4);
    const auto check_told = [&](const std::function<void(CollectiveCase&)>& change,
                                std::string_view word) {
        std::deque<Part> parts;
        for (std::size_t rank = 0; rank < 5; ++rank) {
            CollectiveCase own = wanted;
            if (rank == 3)
                change(own);
            parts.emplace_back(own, rank, own.results()[rank]).start(members[rank]);
        }
        check_all_fail(
            parts, FI_EINVAL,
            {"member 3 called", "reduce of 4 FI_UINT64 with FI_SUM with the root 0", word});
        members.check(wanted);
    };
    check_told([](CollectiveCase& own) { own.count = 5; }, "of 5 FI_UINT64");
    check_told([](CollectiveCase& own) { own.count = 900; }, "of 900 FI_UINT64");
    check_told([](CollectiveCase& own) { own.count = 100'000; }, "of 100000 FI_UINT64");
    check_told([](CollectiveCase& own) { own.elements.datatype = FI_DOUBLE; }, "FI_DOUBLE");
    check_told([](CollectiveCase& own) { own.elements.op = FI_MAX; }, "FI_MAX");
    check_told([](CollectiveCase& own) { own.root = 2; }, "root 2");
    check_told([](CollectiveCase& own) { own.kind = FI_BARRIER; }, "barrier");
}

TEST_ON_EACH_LINK(closing_a_group_fails_what_is_under_way_and_what_the_others_start_later)
{
    Members members{4};
    members.join();
    const CollectiveCase wanted = CollectiveCase::plain(FI_ALLREDUCE, 4, 100'000);
    std::deque<Part> parts;
    for (std::size_t rank = 0; rank < 3; ++rank)
        parts.emplace_back(wanted, rank, wanted.results()[rank]).start(members[rank]);
    CHECK_EQ(fi_close(&members[1].ep()->fid), -FI_EBUSY);
    members[1].membership.reset();
    parts.emplace_back(wanted, 3, wanted.results()[3]).start(members[3]);
    check_all_fail(parts, FI_ESHUTDOWN, {"member 1 has closed the group"});

    members.join();
    members.check(wanted);
}

TEST_ON_EACH_LINK(a_member_that_has_finished_may_close_at_once)
{
    constexpr std::size_t ranks = 5;
    const std::string said = stderr_of([] {
        Job{ranks,
            [](Rank& rank) {
                const CollectiveCase wanted = CollectiveCase::plain(FI_BROADCAST, ranks, 200'000);
                Member member;
                rank.introduce({&member.endpoint});
                member.join_all(ranks);
                Part part{wanted, rank.index, wanted.results()[rank.index]};
                part.start(member);
                part.check();
            }}
            .join();
    });
    CHECK_EQ(said, "");
}

TEST_ON_EACH_LINK(a_join_with_a_member_that_is_gone_fails_at_every_other)
{
    Members members{6};
    members[5].endpoint.close();
    stderr_of([&] {
        for (std::size_t rank = 0; rank < 5; ++rank)
            members[rank].membership = members[rank].start_join(first_addresses(6));
        for (std::size_t rank = 0; rank < 5; ++rank)
            CHECK_CONTAINS(members[rank].await_failed_join(), "member 5 cannot join");
    });
    CHECK_EQ(fi_barrier(members[0].ep(), members[0].group(), nullptr), -FI_EOPBADSTATE);

    members.pop_back();
    members.join();
    members.check(CollectiveCase::plain(FI_ALLGATHER, 5, 3));
}

TEST_ON_EACH_LINK(a_join_that_is_closed_early_fails_the_others_first_collective)
{
    Members members{3};
    members[0].start_join(first_addresses(3));
    for (const std::size_t rank : {1, 2})
        members[rank].membership = members[rank].start_join(first_addresses(3));
    for (const std::size_t rank : {1, 2}) {
        members[rank].await_join();
        fails_with(FI_ESHUTDOWN, members[rank].start_barrier());
    }

    // Nor does one that nobody else takes part in keep its endpoint open.
    members[0].start_join({0, 2});
    members[0].endpoint.close();
}

} // namespace weft::test
