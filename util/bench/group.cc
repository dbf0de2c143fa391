#include "group.h"

#include "payload.h"
#include "stopwatch.h"

namespace weft::bench {

namespace {

constexpr std::size_t members = 2;

// Of each member's block.
std::size_t floats_in(const Turn& turn)
{
    return (turn.size + sizeof(float) - 1) / sizeof(float);
}

// Small enough that any two add up exactly.
float value_at(const Turn& turn, std::size_t member, std::size_t index)
{
    return static_cast<float>(derive_seed(turn.seed + member, index) % 4096);
}

float expected_at(const Turn& turn, std::size_t member, std::size_t index)
{
    const std::size_t count = floats_in(turn);
    switch (turn.pattern) {
    case Pattern::allreduce:
        return value_at(turn, 0, index) + value_at(turn, 1, index);
    case Pattern::alltoall:
        return value_at(turn, index / count, member * count + index % count);
    default:
        return value_at(turn, index / count, index % count);
    }
}

fi_collective_op kind_of(Capability collective)
{
    constexpr std::array kinds{FI_BARRIER, FI_BROADCAST, FI_ALLREDUCE, FI_ALLGATHER, FI_ALLTOALL};
    return kinds.at(static_cast<std::size_t>(collective) -
                    static_cast<std::size_t>(Capability::barrier));
}

} // namespace

bool Group::is_offered(const Domain& domain, Capability collective)
{
    fi_collective_attr attributes{};
    attributes.op = collective == Capability::allreduce ? FI_SUM : FI_NOOP;
    attributes.datatype = collective == Capability::barrier ? FI_VOID : FI_FLOAT;
    return fi_query_collective(domain.domain.get(), kind_of(collective), &attributes, 0) == 0;
}

std::size_t Group::memory_for(const Turn& turn)
{
    return page_bytes + 2 * round_up(members * floats_in(turn) * sizeof(float), page_bytes);
}

Group::Group(Endpoint& endpoint, Role role, const Access& partner)
    : endpoint_(endpoint), role_(role)
{
    fid_av* av = endpoint.domain().av.get();
    if (role == Role::follower)
        endpoint.import_access(partner);
    if (fi_av_insert(av, endpoint.name().data(), 1, nullptr, 0, nullptr) != 1)
        throw Failure("cannot insert this side's own address");
    if (role == Role::leader)
        endpoint.import_access(partner);

    fi_av_set_attr attributes{members, 0, members - 1, 1, 0, nullptr, 0};
    set_ = open<fid_av_set>("make a set of the two sides",
                            [&](auto** set) { return fi_av_set(av, &attributes, set, nullptr); });
    fi_addr_t everyone = FI_ADDR_NOTAVAIL;
    check(fi_av_set_addr(set_.get(), &everyone), "get the set's address");
    membership_ = open<fid_mc>("join the group", [&](auto** joined) {
        return fi_join_collective(endpoint.handle(), everyone, set_.get(), 0, joined, this);
    });
}

void Group::await_join()
{
    for (; !has_joined_; endpoint_.progress()) {
        std::uint32_t event = 0;
        fi_eq_entry entry{};
        const ssize_t result = fi_eq_read(endpoint_.events(), &event, &entry, sizeof entry, 0);
        if (result < 0 && result != -FI_EAGAIN)
            throw_error(result, "join the group");
        has_joined_ = result > 0 && event == FI_JOIN_COMPLETE;
    }
}

Timing Group::run_turn(const Turn& turn)
{
    await_join();
    const auto self = static_cast<std::size_t>(role_);
    const std::size_t count = floats_in(turn);
    const bool has_blocks = turn.pattern == Pattern::allgather || turn.pattern == Pattern::alltoall;
    const std::span source =
        endpoint_.arena().take<float>(turn.pattern == Pattern::alltoall ? members * count : count);
    const std::span result = endpoint_.arena().take<float>(has_blocks ? members * count : count);
    Transfer& transfer = endpoint_.arena().take<Transfer>(1).front();
    for (std::size_t index = 0; index < source.size(); ++index)
        source[index] = value_at(turn, self, index);
    std::ranges::fill(result, -1);
    if (turn.pattern == Pattern::broadcast && role_ == Role::leader)
        std::ranges::copy(source, result.begin());

    const auto post = [&, ep = endpoint_.handle(), group = fi_mc_addr(membership_.get())] {
        switch (turn.pattern) {
        case Pattern::allreduce:
            return fi_allreduce(ep, source.data(), count, nullptr, result.data(), nullptr, group,
                                FI_FLOAT, FI_SUM, 0, &transfer);
        case Pattern::broadcast:
            return fi_broadcast(ep, result.data(), count, nullptr, group, 0, FI_FLOAT, 0,
                                &transfer);
        case Pattern::allgather:
            return fi_allgather(ep, source.data(), count, nullptr, result.data(), nullptr, group,
                                FI_FLOAT, 0, &transfer);
        case Pattern::alltoall:
            return fi_alltoall(ep, source.data(), count, nullptr, result.data(), nullptr, group,
                               FI_FLOAT, 0, &transfer);
        default:
            return fi_barrier(ep, group, &transfer);
        }
    };
    Stopwatch stopwatch(turn);
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        for (std::uint64_t done = 0; done < turn.window; ++done) {
            endpoint_.start(transfer, "start a collective", post);
            endpoint_.await(transfer);
        }
        stopwatch.mark(lap);
    }

    for (std::size_t index = 0; index < result.size(); ++index) {
        if (result[index] != expected_at(turn, self, index))
            throw Failure(Status::corrupt,
                          "element " + std::to_string(index) + " of the result is wrong");
    }
    return stopwatch.timing();
}

} // namespace weft::bench
