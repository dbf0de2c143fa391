// Members that share a completion queue.
#include "members.h"

namespace weft::test {
namespace {

using Siblings = std::deque<Endpoint>;

// The first `count` of them join a group.
std::vector<Owned<fid_mc>> join(const Siblings& siblings, std::size_t count, fid_eq* eq)
{
    std::vector<Owned<fid_mc>> memberships;
    for (std::size_t rank = 0; rank < count; ++rank) {
        const Endpoint& member = siblings[rank];
        const Owned<fid_av_set> set = open_set(member.av(), first_addresses(count));
        fid_mc* joining = nullptr;
        CHECK_EQ(fi_join_collective(member.ep(), FI_ADDR_NOTAVAIL, set.get(), 0, &joining, nullptr),
                 0);
        memberships.emplace_back(joining);
    }
    for (std::size_t joined = 0; joined < count; ++joined) {
        std::uint32_t event = 0;
        fi_eq_entry entry{};
        wait_until([&] { return fi_eq_read(eq, &event, &entry, sizeof entry, 0) != -FI_EAGAIN; });
        CHECK_EQ(event, FI_JOIN_COMPLETE);
    }
    return memberships;
}

void check_allreduces(Siblings& siblings, const std::vector<Owned<fid_mc>>& memberships)
{
    for (const std::size_t count : {1, 1000, 100'000}) {
        const Note note{"count", count};
        const auto wanted = CollectiveCase::plain(FI_ALLREDUCE, memberships.size(), count);
        std::vector<const Op*> sums;
        for (std::size_t rank = 0; rank < wanted.members; ++rank) {
            Op& sum = siblings[rank].incoming(0);
            sum.buffer = wanted.source(rank);
            post([&] {
                return fi_allreduce(siblings[rank].ep(), sum.data(), count, nullptr, sum.data(),
                                    nullptr, fi_mc_addr(memberships[rank].get()), FI_UINT64, FI_SUM,
                                    0, &sum);
            });
            sums.push_back(&sum);
        }
        const Bytes expected = wanted.results().front();
        for (const Op* sum : sums) {
            succeeds(*sum);
            check_same(sum->buffer, expected);
        }
    }
}

} // namespace

TEST_ON_EACH_LINK(members_may_share_a_queue_and_go_on_when_one_closes)
{
    const auto domain = std::make_shared<const DomainWithEvents>(for_groups);
    const Owned<fid_cq> cq = domain->open_cq();
    Siblings siblings;
    std::vector<Endpoint*> all(4);
    for (Endpoint*& endpoint : all)
        endpoint = &siblings.emplace_back(domain, Sharing{.cq = cq.get()});
    introduce(all);

    const auto staying = join(siblings, all.size() - 1, domain->eq.get());
    check_allreduces(siblings, join(siblings, all.size(), domain->eq.get()));
    siblings.back().close();
    check_allreduces(siblings, staying);
}

} // namespace weft::test
