#include "bootstrap.h"

#include "collectives.h"
#include "constants.h"
#include "text.h"
#include "tracker.h"

namespace weft::runtime {

namespace {

// Its layout stays the same in every version.
struct RankInfo {
    std::uint32_t version = protocol_version;
    std::uint32_t has_endpoint = 0;
    std::int32_t rank = 0;
    std::int32_t size = 0;
    std::int32_t colour = 0;
    std::int32_t key = 0;
    Name name{};
};

void check_rank_info(const RankInfo& info, int place, int size)
{
    const auto refuse = [&](Cause cause, const auto&... parts) {
        throw Error(cause, concat("rank ", place, parts...), {place});
    };
    if (info.version != protocol_version)
        refuse(Cause::mismatch, " speaks version ", info.version,
               " of the group protocol, and this one ", protocol_version,
               "; or the allgather has not delivered its bytes");
    if (info.rank != place || info.size != size)
        refuse(Cause::mismatch, " of ", size, " has joined as rank ", info.rank, " of ", info.size);
    if (!info.has_endpoint)
        refuse(Cause::system, " could not open an endpoint");
}

// A rank that cannot open an endpoint still takes part, so that the others do not wait for it.
std::unique_ptr<Communicator> bootstrap(const Allgather& allgather, RankInfo own,
                                        const GroupOptions& options)
{
    std::unique_ptr<Communicator> comm;
    std::exception_ptr error;
    try {
        comm = std::make_unique<Communicator>(options);
        own.name = comm->name();
        own.has_endpoint = 1;
    } catch (...) {
        error = std::current_exception();
    }
    std::vector<RankInfo> infos(static_cast<std::size_t>(own.size), RankInfo{.version = 0});
    allgather(std::as_bytes(std::span{&own, 1}), std::as_writable_bytes(std::span{infos}));
    if (error)
        std::rethrow_exception(error);
    for (int place = 0; place < own.size; ++place)
        check_rank_info(infos[place], place, own.size);
    if (infos[own.rank].name != own.name)
        throw Error(Cause::duplicate, concat("another process has joined as rank ", own.rank),
                    {own.rank});

    std::erase_if(infos, [&](const RankInfo& info) { return info.colour != own.colour; });
    std::ranges::stable_sort(infos, {}, &RankInfo::key);
    std::vector<Name> names;
    std::ranges::transform(infos, std::back_inserter(names), &RankInfo::name);
    comm->join(static_cast<int>(std::ranges::find(names, own.name) - names.begin()), names);
    return comm;
}

} // namespace

void check_rank_and_size(int rank, int size)
{
    if (size > most_ranks)
        throw Error(Cause::too_large,
                    concat("a group has at most ", most_ranks, " ranks, not ", size));
    if (rank < 0 || rank >= size)
        throw Error(Cause::invalid, concat("a group of ", size, " has no rank ", rank));
}

std::unique_ptr<Communicator> bootstrap_through(const Allgather& allgather, int rank, int size,
                                                const GroupOptions& options)
{
    check_rank_and_size(rank, size);
    if (!allgather)
        throw Error(Cause::invalid, "the allgather is empty");
    return bootstrap(allgather, {.rank = rank, .size = size}, options);
}

std::unique_ptr<Communicator> bootstrap_alone(const GroupOptions& options)
{
    return bootstrap_through([](auto own, auto all) { std::ranges::copy(own, all.begin()); }, 0, 1,
                             options);
}

std::unique_ptr<Communicator> bootstrap_through_tracker(const HostAndPort& place, int rank,
                                                        int size, const GroupOptions& options)
{
    check_rank_and_size(rank, size);
    if (size == 1)
        return bootstrap_alone(options);
    auto comm = std::make_unique<Communicator>(options);
    const auto policy = tracker::AccessPolicy::to(place, comm->progress().endpoint());
    const Name own = comm->name();
    comm->join(rank, rank == 0 ? tracker::serve(place, policy, own, size, options.timeout)
                               : tracker::join(place, policy, own, rank, size, options.timeout));
    return comm;
}

std::unique_ptr<Communicator> bootstrap_split(Communicator& whole, int colour, int key,
                                              const GroupOptions& options)
{
    const auto allgather = [&](std::span<const std::byte> own, std::span<std::byte> all) {
        fi_weft_collective call = call_on_bytes(FI_ALLGATHER, own.size());
        call.buf = own.data();
        call.result = all.data();
        whole.start_ordered([&] { return whole.collective(call); }).finish();
    };
    return bootstrap(allgather,
                     {.rank = whole.rank(), .size = whole.size(), .colour = colour, .key = key},
                     options);
}

} // namespace weft::runtime
