#include "mpi_tags.h"

namespace weft::stat {
namespace {

constexpr const char* nonblocking = "a non-blocking collective";

// The tags are those of ompi/mca/coll/base/coll_tags.h, as far as 4.1 and 5.0 agree. 5.0 has put
// its shrink and its agreement among the first of 4.1's non-blocking tags.
std::optional<MpiCollective> open_mpi_collective(std::int32_t tag, std::uint64_t communicator)
{
    constexpr std::array blocking{"MPI_Allgather",      "MPI_Allgatherv",
                                  "MPI_Allreduce",      "MPI_Alltoall",
                                  "MPI_Alltoallv",      "MPI_Alltoallw",
                                  "MPI_Barrier",        "MPI_Bcast",
                                  "MPI_Exscan",         "MPI_Gather",
                                  "MPI_Gatherv",        "MPI_Reduce",
                                  "MPI_Reduce_scatter", "MPI_Reduce_scatter_block",
                                  "MPI_Scan",           "MPI_Scatter",
                                  "MPI_Scatterv"};
    constexpr std::int64_t first = -10;
    constexpr std::int64_t first_neighbour = -INT32_MAX / 2;
    if (tag > first)
        return std::nullopt;
    if (const auto index = static_cast<std::size_t>(first - tag); index < blocking.size())
        return MpiCollective{blocking[index], communicator, true};
    return MpiCollective{tag > first_neighbour ? nonblocking : "a neighbourhood collective",
                         communicator, false};
}

// The tags are those of src/include/mpir_tags.h. Above a tag is its context, whose lowest bit
// marks a collective. The next three tell a communicator from the parts that MPICH splits it into.
std::optional<MpiCollective> mpich_collective(std::uint64_t bits, unsigned tag_bits)
{
    constexpr std::array blocking{"a collective",
                                  "MPI_Barrier",
                                  "MPI_Bcast",
                                  "MPI_Gather",
                                  "MPI_Gatherv",
                                  "MPI_Scatter",
                                  "MPI_Scatterv",
                                  "MPI_Allgather",
                                  "MPI_Allgatherv",
                                  "MPI_Alltoall",
                                  "MPI_Alltoallv",
                                  "MPI_Reduce",
                                  "MPI_Reduce",
                                  "MPI_Reduce",
                                  "MPI_Allreduce",
                                  "MPI_Allreduce",
                                  "MPI_Allreduce",
                                  "MPI_Reduce_scatter",
                                  "MPI_Reduce_scatter",
                                  "MPI_Reduce_scatter",
                                  "MPI_Scan",
                                  "MPI_Scan",
                                  "MPI_Scan"};
    const std::uint64_t tag = bits & ((1ULL << tag_bits) - 1);
    const std::uint64_t context = bits >> tag_bits & 0xfffff;
    if (context % 2 == 0)
        return std::nullopt;
    const bool is_known = tag > 0 && tag < blocking.size();
    return MpiCollective{blocking[is_known ? tag : 0], context >> 4, is_known};
}

} // namespace

std::uint64_t own_bits_of(Mpi mpi)
{
    if (mpi == Mpi::none)
        return UINT64_MAX;
    return mpi == Mpi::intel ? 0x1f'ffff : UINT32_MAX;
}

bool accepts_any_tag(const Waiting& receive)
{
    constexpr std::uint64_t least_wildcard = 0xfffff; // Each MPI's covers these.
    return (receive.ignore & least_wildcard) == least_wildcard;
}

std::string MpiCollective::text() const
{
    return name + (" on " + communicator_name(communicator));
}

std::optional<MpiCollective> collective_behind(const Waiting& waiting, Mpi mpi)
{
    if (!waiting.is(page::Waiting::is_tagged) || waiting.is(page::Waiting::is_send) ||
        accepts_any_tag(waiting))
        return std::nullopt;
    const std::uint64_t own = waiting.tag & own_bits_of(mpi);
    switch (mpi) {
    case Mpi::open_mpi_pml:
        if (constexpr std::uint64_t recovery_bit = 1ULL << 62; waiting.tag & recovery_bit)
            return MpiCollective{"a shrink or an agreement", (waiting.tag ^ recovery_bit) >> 32,
                                 false};
        return open_mpi_collective(static_cast<std::int32_t>(own), waiting.tag >> 32);
    case Mpi::open_mpi: // Its ofi mtl takes two bits for synchronous sends.
        return open_mpi_collective(static_cast<std::int32_t>(own), waiting.tag >> 34);
    case Mpi::mpich:
        return mpich_collective(waiting.tag, 31);
    case Mpi::intel:
        return mpich_collective(waiting.tag, 20);
    default:
        return std::nullopt;
    }
}

std::string communicator_name(std::uint64_t id)
{
    return id == 0 ? "MPI_COMM_WORLD" : "communicator " + std::to_string(id);
}

} // namespace weft::stat
