// The collectives that coll weft may take, at sizes on both sides of its choices.
#pragma once

#include "messages.h"

#include <complex>
#include <thread>

inline constexpr std::array collective_counts{0, 1, 70, 5 * KiB, 300 * KiB};

// Gives `check` each form of a collective, as a function that lacks the communicator.
inline void in_both_forms(MPI_Comm comm, auto blocking, auto immediate, auto check)
{
    for (const int count : collective_counts) {
        for (const bool is_in_place : {false, true}) {
            check([&](auto... each) { blocking(each..., comm); }, count, is_in_place);
            const auto start_and_wait = [&](auto... each) {
                MPI_Request request;
                immediate(each..., comm, &request);
                MPI_Wait(&request, MPI_STATUS_IGNORE);
            };
            check(start_and_wait, count, is_in_place);
        }
    }
}

using Numbers = std::vector<int>;

// Each is `factor` times its index, plus `offset`.
inline Numbers ramp(int count, int offset, int factor = 1)
{
    Numbers numbers(count);
    for (int index = 0; index < count; ++index)
        numbers[index] = index * factor + offset;
    return numbers;
}

inline void reductions(MPI_Comm comm)
{
    const int rank_sum = ranks * (ranks - 1) / 2;
    // Calls `call` with the buffers, and returns the first `kept` of the result.
    const auto reduce = [](int count, int kept, bool is_in_place, auto call) {
        const Numbers source = ramp(count, rank);
        Numbers result = is_in_place ? source : Numbers(kept);
        call(is_in_place ? MPI_IN_PLACE : source.data(), result.data());
        result.resize(kept);
        return result;
    };
    in_both_forms(comm, MPI_Allreduce, MPI_Iallreduce, [&](auto call, int count, bool in_place) {
        CHECK(ramp(count, rank_sum, ranks) ==
              reduce(count, count, in_place,
                     [&](const void* from, void* to) { call(from, to, count, MPI_INT, MPI_SUM); }));
    });
    in_both_forms(comm, MPI_Reduce, MPI_Ireduce, [&](auto call, int count, bool in_place) {
        const int kept = rank == 1 ? count : 0;
        CHECK(ramp(kept, rank_sum, ranks) ==
              reduce(count, kept, in_place && rank == 1, [&](const void* from, void* to) {
                  call(from, to, count, MPI_INT, MPI_SUM, 1);
              }));
    });
    in_both_forms(comm, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block,
                  [&](auto call, int count, bool in_place) {
                      CHECK(ramp(count, rank_sum + rank * count * ranks, ranks) ==
                            reduce(count * ranks, count, in_place, [&](const void* from, void* to) {
                                call(from, to, count, MPI_INT, MPI_SUM);
                            }));
                  });
}

template <class Type>
void compare_with_local_reduction(MPI_Comm comm, MPI_Datatype type, const std::vector<MPI_Op>& ops)
{
    // Some are negative, or for an unsigned type large.
    const auto values_of = [](int member) {
        return std::array{static_cast<Type>(member - 1), static_cast<Type>(2 - member % 2)};
    };
    for (MPI_Op op : ops) {
        auto result = values_of(rank), expected = values_of(0);
        MPI_Allreduce(MPI_IN_PLACE, &result, 2, type, op, comm);
        for (int member = 1; member < ranks; ++member)
            MPI_Reduce_local(values_of(member).data(), &expected, 2, type, op);
        CHECK(result == expected);
    }
}

inline void reductions_of_every_type(MPI_Comm comm)
{
    const std::vector<MPI_Op> of_complex{MPI_SUM, MPI_PROD};
    const std::vector<MPI_Op> of_real{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX};
    const std::vector<MPI_Op> of_integer{MPI_SUM, MPI_PROD, MPI_MIN,  MPI_MAX, MPI_LAND,
                                         MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR};
    compare_with_local_reduction<int8_t>(comm, MPI_SIGNED_CHAR, of_integer);
    compare_with_local_reduction<uint16_t>(comm, MPI_UNSIGNED_SHORT, of_integer);
    compare_with_local_reduction<int>(comm, MPI_INT, of_integer);
    compare_with_local_reduction<unsigned>(comm, MPI_UNSIGNED, of_integer);
    compare_with_local_reduction<int64_t>(comm, MPI_LONG, of_integer);
    compare_with_local_reduction<uint64_t>(comm, MPI_UINT64_T, of_integer);
    compare_with_local_reduction<int>(comm, MPI_INTEGER, of_real);
    compare_with_local_reduction<bool>(comm, MPI_C_BOOL, {MPI_LAND, MPI_LOR, MPI_LXOR});
    compare_with_local_reduction<float>(comm, MPI_REAL, of_real);
    compare_with_local_reduction<double>(comm, MPI_DOUBLE, of_real);
    compare_with_local_reduction<long double>(comm, MPI_LONG_DOUBLE, of_real);
    compare_with_local_reduction<std::complex<float>>(comm, MPI_COMPLEX, of_complex);
    compare_with_local_reduction<std::complex<double>>(comm, MPI_C_DOUBLE_COMPLEX, of_complex);
}

// Each rank starts only after the one before it, and with more than a group has in flight.
inline void first_collective_does_not_block(MPI_Comm comm)
{
    std::vector<double> sums(1500, 1);
    std::vector<MPI_Request> requests;
    if (rank > 0)
        MPI_Recv(nullptr, 0, MPI_BYTE, previous, 0, comm, MPI_STATUS_IGNORE);
    for (double& sum : sums)
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, comm, &requests.emplace_back());
    if (next > 0)
        MPI_Send(nullptr, 0, MPI_BYTE, next, 0, comm);
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
    CHECK(std::ranges::count(sums, ranks) == std::ssize(sums));
}

// Rank 1 reaches the barrier only if rank 0 moves a long message and one of Open MPI's collectives.
inline void messages_move_during_a_collective(MPI_Comm comm)
{
    Bytes bytes = payload(rank, 0, 2 * MiB);
    int sum = 0;
    std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Iscan(&rank, &sum, 1, MPI_INT, MPI_SUM, comm, &requests[0]);
    if (rank == 0)
        MPI_Isend(bytes.data(), length(bytes), MPI_BYTE, 1, 0, comm, &requests[1]);
    if (rank == 1) {
        MPI_Recv(bytes.data(), length(bytes), MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        CHECK(bytes == payload(0, 0, 2 * MiB));
    }
    MPI_Barrier(comm);
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
    CHECK(sum == rank * (rank + 1) / 2);
}

// MPI forbids this order, but Open MPI allows it.
inline void forms_keep_no_common_order(MPI_Comm comm)
{
    double sum = 1;
    MPI_Request request;
    if (rank > 0)
        MPI_Barrier(comm);
    MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, comm, &request);
    if (rank == 0)
        MPI_Barrier(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(sum == ranks);
}

inline void duplicating_goes_on_beside_collectives(MPI_Comm comm)
{
    for (int round = 0; round < 10; ++round) {
        MPI_Comm copy;
        MPI_Request request;
        MPI_Comm_idup(comm, &copy, &request);
        int is_done = 0, sum = 1;
        for (int polls = rank * 1000; polls > 0; --polls)
            MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(sum == ranks);
        MPI_Comm_free(&copy);
    }
}

// So only its first collective costs more than the next.
inline void unused_communicator_joins_no_group(MPI_Comm comm)
{
    const auto messages_of_barrier = [&] {
        const Counter sent{"messages_sent"};
        MPI_Barrier(comm);
        return sent.value();
    };
    const auto first = messages_of_barrier();
    CHECK(first > messages_of_barrier());
}

inline void mismatched_collective_fails(MPI_Comm comm)
{
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    double value = 1;
    const int error = rank == 0 ? MPI_Barrier(comm)
                                : MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, comm);
    CHECK(class_of(error) == MPI_ERR_ARG && value == 1);
}

inline void threads_join_groups_in_any_order(MPI_Comm comm)
{
    std::array<MPI_Comm, 4> comms{};
    for (MPI_Comm& each : comms)
        MPI_Comm_dup(comm, &each);
    std::vector<std::jthread> workers;
    workers.reserve(comms.size());
    for (int turn = 0; turn < std::ssize(comms); ++turn) {
        workers.emplace_back([&, index = rank % 2 == 0 ? turn : 3 - turn] {
            for (int round = 0; round < 20; ++round) {
                int sum = index + round;
                MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comms[index]);
                CHECK(sum == (index + round) * ranks);
            }
            MPI_Comm_free(&comms[index]);
        });
    }
}
