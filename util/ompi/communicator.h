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

    // Of a rank in the remote group.
    fi_addr_t address_of(int rank)
    {
        const std::uint32_t known = addresses_[rank].load(std::memory_order_acquire);
        return known != 0 ? known - 1 : look_up(rank);
    }

    Pattern pattern(int source, int tag)
    {
        const fi_addr_t from = source == MPI_ANY_SOURCE ? FI_ADDR_UNSPEC : address_of(source);
        return tag == MPI_ANY_TAG ? Pattern{from, fabric_tag(context_, 0), value_bits}
                                  : Pattern{from, fabric_tag(context_, tag), 0};
    }

    Revocation revocation;

private:
    explicit Communicator(MPI_Comm comm);
    fi_addr_t look_up(int rank);

    Context context_;
    std::vector<std::atomic<std::uint32_t>> addresses_; // each plus one, or 0 until it is used
    ompi_group_t* remote_group_;
};

} // namespace weft::ompi
