// Communicators of MPI 4's sessions carry messages and collectives, also after MPI has been shut
// down and started again.
//
// Usage: mpi_sessions [--restart]

#include "harness.h"

#if defined(MPI_SESSION_NULL)
namespace {

MPI_Comm communicator_of(MPI_Session session, const char* set, const char* tag)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

void use_session()
{
    MPI_Session session;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Comm first = communicator_of(session, "mpi://WORLD", "first");
    MPI_Comm_rank(first, &rank);
    MPI_Comm_size(first, &ranks);
    // With this, the ranks give the later ones different indices.
    MPI_Comm alone = rank == 0 ? communicator_of(session, "mpi://SELF", "alone") : MPI_COMM_NULL;
    MPI_Comm second = communicator_of(session, "mpi://WORLD", "second");
    MPI_Comm third;
    MPI_Comm_dup(second, &third);

    std::array comms{first, second, third};
    for (int index = 0; index < std::ssize(comms); ++index)
        MPI_Send(&index, 1, MPI_INT, (rank + 1) % ranks, 0, comms[index]);
    for (int index = std::ssize(comms) - 1; index >= 0; --index) {
        int value = -1;
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, comms[index], MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, comms[index]);
        CHECK(value == index * ranks);
        MPI_Comm_free(&comms[index]);
    }
    if (rank == 0)
        MPI_Comm_free(&alone);
    MPI_Session_finalize(&session);
}

} // namespace

int main(int argc, char**)
{
    MPI_Session lasting = MPI_SESSION_NULL;
    if (argc == 1)
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &lasting);
    use_session();
    use_session();
    if (lasting != MPI_SESSION_NULL)
        MPI_Session_finalize(&lasting);
    if (rank == 0)
        std::printf("2 sessions passed on %d ranks\n", ranks);
}
#endif
