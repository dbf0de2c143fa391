// Address vector sets, joining, and calls that are refused.
#include "members.h"

#include "support/atomic_reference.h"

#include <algorithm>

namespace weft::test {

namespace {

// A set cannot be read, but the order of an allgather shows it.
void check_holds(Members& members, const std::function<Owned<fid_av_set>(fid_av*)>& make,
                 const std::vector<fi_addr_t>& expected)
{
    for (const fi_addr_t address : expected) {
        Member& member = members[address];
        fid_mc* joining = nullptr;
        CHECK_EQ(fi_join_collective(member.ep(), FI_ADDR_NOTAVAIL, make(member.endpoint.av()).get(),
                                    0, &joining, member.ep()),
                 0);
        member.membership.reset(joining);
    }
    std::vector<Op*> gathers;
    for (const fi_addr_t& address : expected) {
        Member& member = members[address];
        member.await_join();
        Op& op = *gathers.emplace_back(&member.endpoint.incoming(8 * expected.size()));
        CHECK_EQ(fi_allgather(member.ep(), &address, 1, nullptr, op.data(), nullptr, member.group(),
                              FI_UINT64, 0, &op),
                 0);
    }
    for (const Op* op : gathers) {
        succeeds(*op);
        check_same(op->buffer,
                   {reinterpret_cast<const std::uint8_t*>(expected.data()), op->size()});
    }
}

int try_range(fid_av* av, fi_addr_t start, fi_addr_t end, std::uint64_t stride, std::uint64_t flags,
              Owned<fid_av_set>& set)
{
    fi_av_set_attr attributes{0, start, end, stride, 0, nullptr, flags};
    fid_av_set* opened = nullptr;
    const int result = fi_av_set(av, &attributes, &opened, nullptr);
    set.reset(opened);
    return result;
}

auto range_of(fi_addr_t start, fi_addr_t end, std::uint64_t stride, std::uint64_t flags = 0)
{
    return [=](fid_av* av) {
        Owned<fid_av_set> set;
        CHECK_EQ(try_range(av, start, end, stride, flags, set), 0);
        return set;
    };
}

auto combined_by(int (*combine)(fid_av_set*, const fid_av_set*))
{
    return [=](fid_av* av) {
        Owned<fid_av_set> set = open_set(av, {4, 0, 3, 1});
        CHECK_EQ(fi_av_set_remove(set.get(), 3), 0);
        CHECK_EQ(combine(set.get(), open_set(av, {1, 2, 4}).get()), 0);
        return set;
    };
}

} // namespace

TEST(sets_keep_their_order_through_ranges_and_set_operations)
{
    Members members{5};
    check_holds(members,
                range_of(FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, 0, FI_UNIVERSE | FI_ALLGATHER_SET),
                {0, 1, 2, 3, 4});
    check_holds(members, range_of(1, 4, 2), {1, 3});
    check_holds(members, range_of(2, UINT64_MAX - 1, 1), {2, 3, 4});
    check_holds(members, range_of(3, 4, UINT64_MAX), {3});
    check_holds(members, combined_by(fi_av_set_union), {4, 0, 1, 2});
    check_holds(members, combined_by(fi_av_set_intersect), {4, 1});
    check_holds(members, combined_by(fi_av_set_diff), {0});
}

TEST(a_set_refuses_what_makes_no_sense_and_holds_on_to_its_vector)
{
    Members members{2};
    fid_av* av = members[0].endpoint.av();
    Owned<fid_av_set> set;
    CHECK_EQ(try_range(av, 1, 0, 1, 0, set), -FI_EINVAL);
    CHECK_EQ(try_range(av, 0, 1, 0, 0, set), -FI_EINVAL);
    CHECK_EQ(try_range(av, 0, 1, 1, FI_SEND, set), -FI_EBADFLAGS);
    set = open_set(av, {0});
    CHECK_EQ(fi_av_set_insert(set.get(), 0), -FI_EINVAL);
    CHECK_EQ(fi_av_set_insert(set.get(), 2), -FI_EINVAL);
    CHECK_EQ(fi_av_set_remove(set.get(), 1), -FI_EINVAL);
    CHECK_EQ(fi_av_set_union(set.get(), open_set(members[1].endpoint.av(), {1}).get()), -FI_EINVAL);
    members[0].endpoint.close();
    CHECK_EQ(fi_close(&av->fid), -FI_EBUSY);
}

TEST_ON_EACH_LINK(overlapping_groups_are_joined_and_used_in_any_order)
{
    Members members{4};
    const std::vector<std::vector<fi_addr_t>> groups{
        {0, 1, 2, 3}, {3, 1, 0}, {2, 1}, {0, 1, 2, 3}, {0, 1, 2, 3}};
    // Each member takes them in another order. Only a key tells those with the same members apart.
    const auto for_each_place =
        [&](const std::function<void(std::size_t, fi_addr_t, std::size_t)>& visit) {
            for (fi_addr_t address = 0; address < members.size(); ++address) {
                for (std::size_t step = 0; step < groups.size(); ++step) {
                    const std::size_t group = (address + step) % groups.size();
                    if (const auto place = std::ranges::find(groups[group], address);
                        place != groups[group].end())
                        visit(group, address, place - groups[group].begin());
                }
            }
        };

    std::map<std::pair<std::size_t, fi_addr_t>, Owned<fid_mc>> memberships;
    for_each_place([&](std::size_t group, fi_addr_t address, std::size_t) {
        memberships[{group, address}] =
            members[address].start_join(groups[group], group < 3 ? "" : std::to_string(group));
    });
    for_each_place(
        [&](std::size_t, fi_addr_t address, std::size_t) { members[address].await_join(); });
    std::deque<Part> parts;
    for_each_place([&](std::size_t group, fi_addr_t address, std::size_t rank) {
        const CollectiveCase wanted =
            CollectiveCase::plain(FI_GATHER, groups[group].size(), 3000 + group);
        parts.emplace_back(wanted, rank, wanted.results()[rank])
            .start(members[address], fi_mc_addr(memberships.at({group, address}).get()),
                   groups[group]);
    });
    for (const Part& part : parts)
        part.check();
}

TEST(groups_of_one_size_are_told_apart_even_with_no_ports)
{
    const Setting no_ports{"FI_WEFT_LINKS", "shm"};
    Members members{3};
    // Each starts with the one in which it is first, so no order is the same for all.
    std::vector<Owned<fid_mc>> memberships;
    for (fi_addr_t address = 0; address < 3; ++address) {
        memberships.push_back(members[address].start_join({address, (address + 1) % 3}));
        memberships.push_back(members[address].start_join({(address + 2) % 3, address}));
    }
    std::vector<Op*> barriers;
    for (std::size_t index = 0; index < memberships.size(); ++index)
        members[index / 2].await_join();
    barriers.reserve(memberships.size());
    for (std::size_t index = 0; index < memberships.size(); ++index)
        barriers.push_back(&members[index / 2].start_barrier(fi_mc_addr(memberships[index].get())));
    for (const Op* barrier : barriers)
        succeeds(*barrier);
}

TEST(members_may_have_each_other_at_different_addresses)
{
    std::deque<Member> members(2);
    for (std::size_t rank = 0; rank < 2; ++rank) {
        members[rank].endpoint.insert(members[rank].endpoint.name());
        members[rank].endpoint.insert(members[1 - rank].endpoint.name());
    }
    // Two joins that nothing tells apart pair up in the order called.
    const std::array<std::vector<fi_addr_t>, 2> views{{{0, 1}, {1, 0}}};
    const std::array first{members[0].start_join(views[0]), members[1].start_join(views[1])};
    const CollectiveCase wanted = CollectiveCase::plain(FI_SCATTER, 2, 10);
    std::deque<Part> parts;
    for (std::size_t rank = 0; rank < 2; ++rank)
        members[rank].membership = members[rank].start_join(views[rank]);
    for (std::size_t rank = 0; rank < 2; ++rank) {
        CHECK_EQ(members[rank].await_join(), &first[rank]->fid);
        members[rank].await_join();
        parts.emplace_back(wanted, rank, wanted.results()[rank])
            .start(members[rank], {}, views[rank]);
    }
    for (const Part& part : parts)
        part.check();
}

TEST(a_join_names_what_it_lacks)
{
    Members members{2};
    Member& member = members[0];
    fid_mc* opened = nullptr;
    const auto try_join = [&](const Endpoint& endpoint, const std::vector<fi_addr_t>& addresses,
                              fi_addr_t parent = FI_ADDR_NOTAVAIL) {
        return fi_join_collective(endpoint.ep(), parent, open_set(endpoint.av(), addresses).get(),
                                  0, &opened, member.ep());
    };
    CHECK_EQ(try_join(member.endpoint, {1}), -FI_EINVAL);
    CHECK_EQ(try_join(member.endpoint, {}), -FI_EINVAL);
    CHECK_EQ(try_join(member.endpoint, {0, 1, member.endpoint.insert(members[1].endpoint.name())}),
             -FI_EINVAL);
    CHECK_EQ(fi_join_collective(member.ep(), FI_ADDR_NOTAVAIL, nullptr, 0, &opened, nullptr),
             -FI_EINVAL);
    CHECK_EQ(fi_join_collective(member.ep(), FI_ADDR_NOTAVAIL,
                                open_set(members[1].endpoint.av(), {0}).get(), 0, &opened, nullptr),
             -FI_EINVAL);
    CHECK_EQ(try_join(Endpoint{for_groups}, {}), -FI_ENOEQ);
    CHECK_EQ(try_join(Endpoint{}, {}), -FI_EOPNOTSUPP);

    // A member of a parent group may call without being in the new one.
    members.join();
    CHECK_EQ(try_join(member.endpoint, {1}, member.group()), 0);
    const Owned<fid_mc> outside{opened};
    CHECK_EQ(member.await_join(), &outside->fid);
    CHECK_EQ(fi_barrier(member.ep(), fi_mc_addr(opened), nullptr), -FI_EINVAL);
}

TEST(a_bad_call_is_refused_and_does_not_count)
{
    Members members{2};
    members.join();
    std::array<std::uint64_t, 4> cells{};
    const Owned<fid_weft_layout> short_one = open_layout({8, {}});
    const Owned<fid_weft_layout> overlapping = open_layout({8, {{2, 4}}});
    const Owned<fid_weft_layout> reversed = open_layout({8, {{2, -8}}});
    const fi_weft_reducer empty{};
    const std::array<std::size_t, 2> huge{SIZE_MAX / 16, SIZE_MAX / 16};
    const auto result_of = [&](const std::function<void(fi_weft_collective&)>& spoil,
                               std::uint64_t flags = 0) {
        fi_weft_collective call{FI_REDUCE, members[0].group(),
                                0,         &cells[0],
                                &cells[2], 2,
                                FI_UINT64, FI_SUM,
                                nullptr,   nullptr,
                                nullptr,   nullptr,
                                nullptr,   nullptr};
        spoil(call);
        return extension().collective(members[0].ep(), &call, flags);
    };
    CHECK_EQ(result_of([&](auto& call) { call.coll_addr = members[1].group(); }), -FI_EINVAL);
    CHECK_EQ(result_of([](auto& call) { call.root_addr = 2; }), -FI_EINVAL);
    CHECK_EQ(result_of([](auto& call) { call.buf = nullptr; }), -FI_EINVAL);
    CHECK_EQ(result_of([](auto& call) { call.result = nullptr; }), -FI_EINVAL);
    CHECK_EQ(result_of([](auto& call) { call.count = SIZE_MAX / 4; }), -FI_EMSGSIZE);
    CHECK_EQ(result_of([](auto& call) { call.datatype = FI_VOID; }), -FI_EOPNOTSUPP);
    CHECK_EQ(result_of([](auto& call) { call.op = FI_CSWAP; }), -FI_EOPNOTSUPP);
    CHECK_EQ(result_of([&](auto& call) { call.layout = short_one.get(); }), -FI_EINVAL);
    CHECK_EQ(result_of([&](auto& call) { call.result_layout = overlapping.get(); }), -FI_EINVAL);
    CHECK_EQ(result_of([&](auto& call) { call.buf = call.result, call.layout = reversed.get(); }),
             -FI_EINVAL);
    CHECK_EQ(result_of([&](auto& call) { call.reducer = &empty; }), -FI_EINVAL);
    CHECK_EQ(result_of([&](auto& call) { call.coll = FI_GATHER, call.counts = huge.data(); }),
             -FI_EMSGSIZE);
    CHECK_EQ(
        result_of([&](auto& call) { call.coll = FI_ALLTOALL, call.result_counts = huge.data(); }),
        -FI_EINVAL);
    CHECK_EQ(result_of([](auto&) {}, FI_FENCE), -FI_EBADFLAGS);
    members.check(CollectiveCase::plain(FI_REDUCE, 2, 2));
}

TEST(the_query_offers_exactly_the_reductions_that_work)
{
    Members members{2};
    members.join();
    fid_domain* domain = members[0].endpoint.domain().domain.get();
    Random random{0};
    for (const Datatype& type : datatypes()) {
        for (int code = FI_MIN; code <= FI_MSWAP; ++code) {
            const auto op = static_cast<fi_op>(code);
            const Note of{"datatype", type.code};
            const Note with{"op", op};
            const bool is_offered = op <= FI_BXOR && type.takes(op);
            fi_collective_attr attributes{op, type.code, {}, 0, 0};
            CHECK_EQ(fi_query_collective(domain, FI_ALLREDUCE, &attributes, 0),
                     is_offered ? 0 : -FI_EOPNOTSUPP);

            constexpr std::size_t count = 37;
            std::array<Op*, 2> ops{};
            for (std::size_t rank = 0; rank < 2; ++rank) {
                Op& own = *(ops[rank] = &members[rank].endpoint.incoming(count * type.size));
                for (std::size_t i = 0; i < count; ++i)
                    type.draw(random, &own.buffer[i * type.size]);
            }
            Bytes expected = ops[0]->buffer;
            const Bytes operands = ops[1]->buffer;
            for (std::size_t rank = 0; rank < 2; ++rank)
                CHECK_EQ(fi_allreduce(members[rank].ep(), ops[rank]->data(), count, nullptr,
                                      ops[rank]->data(), nullptr, members[rank].group(), type.code,
                                      op, 0, ops[rank]),
                         is_offered ? 0 : -FI_EOPNOTSUPP);
            if (!is_offered)
                continue;

            CHECK_EQ(attributes.datatype_attr.size, type.size);
            CHECK_EQ(attributes.max_members, 1 << 22);
            succeeds(*ops[0]);
            succeeds(*ops[1]);
            check_same(ops[0]->buffer, ops[1]->buffer);
            for (std::size_t at = 0; at < expected.size(); at += type.size) {
                type.apply(op, &expected[at], &operands[at], &operands[at]);
                CHECK(type.is_same(&ops[0]->buffer[at], &expected[at]));
            }
        }
    }

    for (int code = FI_BARRIER; code <= FI_GATHER; ++code) {
        const CollectiveCase wanted =
            CollectiveCase::plain(static_cast<fi_collective_op>(code), 2, 1);
        for (const fi_datatype datatype : {FI_VOID, FI_FLOAT}) {
            fi_collective_attr attributes{FI_NOOP, datatype, {}, 0, 0};
            const bool is_offered =
                code == FI_BARRIER || (datatype != FI_VOID && !wanted.reduces());
            CHECK_EQ(fi_query_collective(domain, wanted.kind, &attributes, 0),
                     is_offered ? 0 : -FI_EOPNOTSUPP);
        }
    }
}

TEST(collectives_are_offered_on_ordinary_reliable_endpoints_alone)
{
    const Info hints = weft_hints();
    hints->caps = FI_COLLECTIVE;
    const Info found = find_info(hints.get());
    CHECK(found && found->ep_attr->type == FI_EP_RDM && !found->next);
    CHECK(found->caps & found->tx_attr->caps & found->rx_attr->caps & FI_COLLECTIVE);
    hints->ep_attr->tx_ctx_cnt = 2;
    CHECK(!find_info(hints.get()));
    hints->caps = 0;
    CHECK_EQ(find_info(hints.get())->caps & FI_COLLECTIVE, 0);
}

TEST(a_forked_child_cannot_use_a_group_a_set_or_a_layout)
{
    Members members{1};
    members.join();
    const Owned<fid_av_set> set = open_set(members[0].endpoint.av(), {});
    const Owned<fid_weft_layout> layout = open_layout({8, {}});
    Process{[&](const Channel&) {
                CHECK_EQ(fi_barrier(members[0].ep(), members[0].group(), nullptr), -FI_EOPBADSTATE);
                CHECK_EQ(fi_av_set_insert(set.get(), 0), -FI_EOPBADSTATE);
                const fi_weft_msg msg{set.get(), layout.get(), 0, 0, 0, 0, nullptr};
                CHECK_EQ(extension().send(members[0].ep(), &msg, 0), -FI_EOPBADSTATE);
                CHECK_EQ(fi_close(&members[0].membership->fid), 0);
            },
            Process::Ending::abrupt}
        .join();
    succeeds(members[0].start_barrier());
}

} // namespace weft::test
