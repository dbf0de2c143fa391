#include "communicator.h"

#include "endpoint.h"
#include "probe.h"

namespace weft::ompi {
namespace {

// With fault tolerance, messages of a revoked communicator can arrive after its index has been
// given to another. The low bits of its epoch tell the two apart.
constexpr unsigned index_bits_beside_epoch = 20;

Context context_of(MPI_Comm comm)
{
#if OMPI_MAJOR_VERSION >= 5
    // The index of a communicator that was made from a group differs from member to member.
    if (comm->c_contextid.cid_base != 0)
        return from_group_bit | comm->c_contextid.cid_base % side_bit;
#if OPAL_ENABLE_FT_MPI
    if (tolerates_faults())
        return (comm->c_epoch << index_bits_beside_epoch | comm->c_index) % side_bit;
#endif
    return comm->c_index;
#else
    return comm->c_contextid;
#endif
}

} // namespace

Communicator::Communicator(MPI_Comm comm)
    : context_(context_of(comm)), addresses_(1 + ompi_group_size(comm->c_remote_group)),
      remote_group_(comm->c_remote_group)
{
    static_assert(MPI_ANY_SOURCE == -1);
    for (auto& address : addresses_)
        address.store(unknown, std::memory_order_relaxed);
    addresses_[0] = FI_ADDR_UNSPEC;

    // Once another job has ended, the launcher would leave a request for its addresses unanswered.
    for (int rank = 0; rank < ompi_group_size(remote_group_); ++rank) {
        const opal_process_name_t process = ompi_group_get_proc_name(remote_group_, rank);
        if (process.jobid != OPAL_PROC_MY_NAME.jobid)
            endpoint->peers.address_of(process);
    }
}

void Communicator::attach(MPI_Comm comm)
{
    if (!comm->c_pml_comm)
        comm->c_pml_comm = reinterpret_cast<mca_pml_comm_t*>(new Communicator{comm});
}

void Communicator::detach(MPI_Comm comm)
{
    if (!comm->c_pml_comm)
        return;
    const std::unique_ptr<Communicator> state{&of(comm)};
    comm->c_pml_comm = nullptr;
    // The next communicator with this context must not get what nobody has received.
    discard_messages({FI_ADDR_UNSPEC, fabric_tag(state->context_, 0), sign_bit | value_bits});
}

std::uint32_t Communicator::limit()
{
    return tolerates_faults() ? 1U << index_bits_beside_epoch : side_bit;
}

fi_addr_t Communicator::look_up(int rank)
{
    const fi_addr_t address =
        endpoint->peers.labelled_address_of(ompi_group_get_proc_name(remote_group_, rank));
    addresses_[rank - MPI_ANY_SOURCE].store(address, std::memory_order_release);
    return address;
}

} // namespace weft::ompi
