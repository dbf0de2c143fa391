// What the pml keeps for each communicator.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "envelope.h"
#include "revocation.h"

namespace weft::ompi {

class Communicator {
public:
    static void attach(MPI_Comm comm);
    static void detach(MPI_Comm comm);
    static Communicator& of(MPI_Comm comm)
    {
        return *reinterpret_cast<Communicator*>(comm->c_pml_comm);
    }

    // How many may exist at once.
    static std::uint32_t limit();

    Context context() const { return context_; }

    // Of a rank in the remote group, or of MPI_ANY_SOURCE.
    fi_addr_t address_of(int rank)
    {
        const fi_addr_t known = known_address(rank);
        return known != unknown ? known : look_up(rank);
    }

    // For the short paths. It is `unknown` until address_of() has been called.
    static constexpr fi_addr_t unknown = FI_ADDR_UNSPEC - 1;
    fi_addr_t known_address(int rank) const
    {
        return addresses_[rank - MPI_ANY_SOURCE].load(std::memory_order_acquire);
    }

    Pattern pattern(int source, int tag) { return pattern_at(address_of(source), tag); }
    Pattern pattern_at(fi_addr_t from, int tag) const
    {
        return tag == MPI_ANY_TAG ? Pattern{from, fabric_tag(context_, 0), value_bits}
                                  : Pattern{from, fabric_tag(context_, tag), 0};
    }

    Revocation revocation;

private:
    explicit Communicator(MPI_Comm comm);
    fi_addr_t look_up(int rank);

    Context context_;
    std::vector<std::atomic<fi_addr_t>> addresses_; // of MPI_ANY_SOURCE, and of each rank
    ompi_group_t* remote_group_;
};

} // namespace weft::ompi
