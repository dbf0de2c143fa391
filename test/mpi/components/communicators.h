// Making and freeing communicators, and processes.
#pragma once

#include "../harness.h"

#include <chrono>
#include <thread>

inline constexpr const char* spawned_option = "--spawned";
inline constexpr const char* hasty_option = "--spawned-in-haste";
inline const char* own_path;

inline void pass_around(MPI_Comm comm, int value)
{
    int received = -1;
    MPI_Sendrecv(&value, 1, MPI_INT, next, 0, &received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG,
                 comm, MPI_STATUS_IGNORE);
    CHECK(received == value);
}

// The second has the index of the first.
inline void freed_communicator_leaves_no_message(MPI_Comm comm)
{
    MPI_Comm first, second;
    MPI_Comm_dup(comm, &first);
    for (int tag = 0; tag < 3; ++tag)
        MPI_Send(&tag, 1, MPI_INT, next, tag, first);
    MPI_Probe(previous, 2, first, MPI_STATUS_IGNORE);
    MPI_Comm_free(&first);
    MPI_Comm_dup(comm, &second);
    pass_around(second, 77);
    MPI_Comm_free(&second);
}

inline void communicators_pass_16_bits(MPI_Comm comm)
{
    MPI_Comm low, high;
    MPI_Comm_dup(comm, &low);
    std::vector<MPI_Comm> between(rank == 0 ? UINT16_MAX : 0);
    for (MPI_Comm& each : between)
        MPI_Comm_dup(MPI_COMM_SELF, &each);
    MPI_Comm_dup(comm, &high);

    int value = 1;
    MPI_Send(&value, 1, MPI_INT, next, 0, low);
    pass_around(high, 2);
    MPI_Recv(&value, 1, MPI_INT, previous, 0, low, MPI_STATUS_IGNORE);
    between.insert(between.end(), {low, high});
    for (MPI_Comm& each : between)
        MPI_Comm_free(&each);
}

// Each rank exchanges with all of the other side, and then both sides sum as one.
inline void meet_other_side(MPI_Comm inter, bool is_high)
{
    int own = 0, size = 0, others = 0;
    MPI_Comm_rank(inter, &own);
    MPI_Comm_size(inter, &size);
    MPI_Comm_remote_size(inter, &others);
    const Bytes sent = payload(own, is_high, 300 * KiB);
    std::vector<MPI_Request> requests(others);
    for (int other = 0; other < others; ++other)
        MPI_Isend(sent.data(), length(sent), MPI_BYTE, other, 0, inter, &requests[other]);
    for (int left = others; left > 0; --left) {
        Bytes received(sent.size());
        MPI_Status status;
        MPI_Recv(received.data(), length(sent), MPI_BYTE, MPI_ANY_SOURCE, 0, inter, &status);
        CHECK(received == payload(status.MPI_SOURCE, !is_high, length(sent)));
    }
    MPI_Waitall(others, requests.data(), MPI_STATUSES_IGNORE);

    MPI_Comm merged;
    MPI_Intercomm_merge(inter, is_high, &merged);
    int sum = 1;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, merged);
    CHECK(sum == size + others);
    MPI_Comm_free(&merged);
}

inline void intercommunicator(MPI_Comm comm)
{
    MPI_Comm half, inter;
    MPI_Comm_split(comm, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, comm, 1 - rank % 2, 0, &inter);
    meet_other_side(inter, rank % 2 == 1);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&half);
}

inline MPI_Comm spawn_child(MPI_Comm comm, const char* option)
{
    std::array<char*, 2> arguments{const_cast<char*>(option), nullptr};
    MPI_Comm child;
    MPI_Comm_spawn(own_path, arguments.data(), 1, MPI_INFO_NULL, 0, comm, &child,
                   MPI_ERRCODES_IGNORE);
    return child;
}

inline void spawn(MPI_Comm comm)
{
    MPI_Comm child = spawn_child(comm, spawned_option);
    meet_other_side(child, false);
    MPI_Comm_disconnect(&child);
}

inline void child_may_end_before_it_is_heard(MPI_Comm comm)
{
    MPI_Comm child = spawn_child(comm, hasty_option);
    std::this_thread::sleep_for(std::chrono::seconds{1});
    int value = -1;
    MPI_Recv(&value, 1, MPI_INT, 0, 0, child, MPI_STATUS_IGNORE);
    CHECK(value == rank);
    MPI_Comm_free(&child);
}

inline int tell_parents_and_end(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    MPI_Comm_remote_size(parents, &ranks);
    for (int parent = 0; parent < ranks; ++parent)
        MPI_Send(&parent, 1, MPI_INT, parent, 0, parents);
    MPI_Comm_free(&parents);
    return MPI_Finalize();
}

inline int serve_parents(int argc, char** argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents);
    meet_other_side(parents, true);
    MPI_Comm_disconnect(&parents);
    return MPI_Finalize();
}
