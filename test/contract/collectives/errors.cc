// What the extension tells of an error: whom it is about, and why.
#include "members.h"

#include "support/job.h"

#include <unistd.h>

#include <chrono>

namespace weft::test {

namespace {

struct ErrorEntry : fi_weft_error {
    int code;
    std::string text;
    std::string reason_text;
};

// The harness would take the entries, so this drives the queues itself.
ErrorEntry next_error(const Endpoint& endpoint, const Members* others = nullptr)
{
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{20};
    while (fi_cq_read(endpoint.send_cq(), nullptr, 0) != -FI_EAVAIL) {
        CHECK(std::chrono::steady_clock::now() < deadline);
        for (std::size_t rank = 0; others && rank < others->size(); ++rank)
            fi_cq_read((*others)[rank].endpoint.send_cq(), nullptr, 0);
    }
    fi_cq_err_entry entry{};
    fi_weft_error error{};
    CHECK_EQ(extension().cq_readerr(endpoint.send_cq(), &entry, &error, 0), 1);
    return {error, entry.err, static_cast<const char*>(entry.err_data), error.reason};
}

void check_names(const fi_weft_error& error, fi_weft_cause cause, int rank, fi_addr_t address)
{
    CHECK_EQ(error.cause, cause);
    CHECK_EQ(error.rank, rank);
    CHECK_EQ(error.addr, address);
    CHECK_EQ(error.call_count, 0);
}

} // namespace

TEST_ON_EACH_LINK(an_error_of_a_message_gives_the_peers_address)
{
    Members members{3};
    Endpoint& endpoint = members[0].endpoint;
    Op& first = members[2].endpoint.receive(8);
    check_delivered(endpoint.send(2, 8), first);

    endpoint.receive(4);
    members[2].endpoint.send(0, 8);
    const ErrorEntry cut = next_error(endpoint, &members);
    CHECK_EQ(cut.code, FI_ETRUNC);
    check_names(cut, FI_WEFT_CAUSE_OTHER, -1, 2);
    CHECK_EQ(cut.reason_text, cut.text);

    CHECK_EQ(fi_cancel(&endpoint.ep()->fid, &endpoint.receive(4)), 0);
    check_names(next_error(endpoint), FI_WEFT_CAUSE_OTHER, -1, FI_ADDR_NOTAVAIL);

    members[1].endpoint.close();
    stderr_of([&] {
        endpoint.send(1, 8, {.flags = FI_TRANSMIT_COMPLETE});
        check_names(next_error(endpoint), FI_WEFT_CAUSE_UNREACHABLE, -1, 1);
    });
}

TEST_ON_EACH_LINK(every_member_learns_the_rank_and_the_address_of_one_that_has_died)
{
    constexpr std::size_t ranks = 4;
    Job job{ranks, [&](Rank& rank) {
                Member member;
                rank.introduce({&member.endpoint});
                member.membership = member.start_join({3, 2, 1, 0});
                member.await_join();
                succeeds(member.start_barrier());
                rank.barrier();
                rank.launcher.signal();
                while (rank.index == 3)
                    pause();

                member.start_barrier();
                const ErrorEntry error = next_error(member.endpoint);
                check_names(error, FI_WEFT_CAUSE_DIED, 0, 3);
                CHECK_EQ(error.text, "member 0 is lost: " + error.reason_text);
            }};
    for (std::size_t rank = 0; rank < ranks; ++rank)
        job[rank].await();
    CHECK(job[3].kill());
    for (std::size_t rank = 0; rank < 3; ++rank)
        job[rank].join();
}

TEST_ON_EACH_LINK(every_member_learns_which_one_has_closed_the_group)
{
    Members members{4};
    members.join();
    members[2].membership.reset();
    for (const std::size_t rank : {0, 1, 3})
        members[rank].start_barrier();
    for (const std::size_t rank : {0, 1, 3})
        check_names(next_error(members[rank].endpoint, &members), FI_WEFT_CAUSE_CLOSED, 2, 2);
}

TEST_ON_EACH_LINK(members_that_disagree_all_get_both_calls)
{
    Members members{4};
    members.join();
    std::array<std::array<float, 5>, 4> values{};
    for (std::size_t rank = 0; rank < 4; ++rank) {
        float* own = values[rank].data();
        CHECK_EQ(fi_reduce(members[rank].ep(), own, rank == 1 ? 5 : 3, nullptr, own, nullptr,
                           members[rank].group(), 2, FI_FLOAT, FI_MAX, 0, nullptr),
                 0);
    }
    for (const Member& member : members) {
        const ErrorEntry error = next_error(member.endpoint, &members);
        CHECK(error.code == FI_EINVAL && error.cause == FI_WEFT_CAUSE_MISMATCH);
        CHECK(error.rank == -1 && error.call_count == 2);
        for (const fi_weft_call& call : error.calls) {
            CHECK(call.coll == FI_REDUCE && call.root == 2);
            CHECK(call.datatype == FI_FLOAT && call.op == FI_MAX);
            CHECK_EQ(call.size, call.rank == 1 ? 20 : 12);
        }
        CHECK_NE(error.calls[0].size, error.calls[1].size);
    }
}

TEST_ON_EACH_LINK(a_failed_join_gives_the_rank_that_cannot_be_reached)
{
    Members members{3};
    members[1].endpoint.close();
    stderr_of([&] {
        for (const std::size_t rank : {0, 2})
            members[rank].membership = members[rank].start_join({1, 0, 2});
        for (const std::size_t rank : {0, 2}) {
            fi_eq_err_entry entry{};
            fi_weft_error error{};
            wait_until(
                [&] { return extension().eq_readerr(members[rank].eq(), &entry, &error, 0) > 0; });
            check_names(error, FI_WEFT_CAUSE_UNREACHABLE, 0, 1);
            CHECK_EQ(fi_eq_strerror(members[rank].eq(), entry.prov_errno, nullptr, nullptr, 0),
                     std::string{"member 0 cannot join: "} + error.reason);
        }
    });
}

TEST(reading_an_error_checks_its_arguments)
{
    const Member member;
    fid_cq* queue = member.endpoint.send_cq();
    fi_cq_err_entry entry{};
    fi_eq_err_entry event{};
    fi_weft_error error{};
    CHECK_EQ(extension().cq_readerr(queue, &entry, &error, 0), -FI_EAGAIN);
    CHECK_EQ(extension().cq_readerr(queue, &entry, nullptr, 0), -FI_EINVAL);
    CHECK_EQ(extension().cq_readerr(nullptr, &entry, &error, 0), -FI_EINVAL);
    CHECK_EQ(extension().eq_readerr(member.eq(), &event, &error, 0), -FI_EAGAIN);
    CHECK_EQ(extension().eq_readerr(member.eq(), &event, nullptr, 0), -FI_EINVAL);
    CHECK_EQ(extension().eq_readerr(nullptr, &event, &error, 0), -FI_EINVAL);

    // Programs that were built before these two calls find the others where they were.
    static_assert(offsetof(fi_weft_ops, peer_query) == 9 * sizeof(void*));
}

} // namespace weft::test
