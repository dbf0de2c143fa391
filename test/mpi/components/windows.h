// The corners of osc weft, and the windows that it leaves to Open MPI.
#pragma once

#include "messages.h"

#include <cstring>

inline void shared_window(MPI_Comm comm)
{
    MPI_Comm host;
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int neighbours = 0, local_rank = 0, unit = 0;
    MPI_Comm_size(host, &neighbours);
    MPI_Comm_rank(host, &local_rank);
    int *own = nullptr, *last = nullptr;
    MPI_Win win;
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &win);
    *own = 100 + local_rank;
    MPI_Win_fence(0, win);
    MPI_Aint size = 0;
    MPI_Win_shared_query(win, neighbours - 1, &size, &unit, &last);
    CHECK(*last == 99 + neighbours);
    MPI_Win_free(&win);
    MPI_Comm_free(&host);
}

// All ranks work on the memory of rank 0 under one shared lock.
inline void with_window(MPI_Comm comm, void* memory, MPI_Aint size, auto work)
{
    MPI_Win win;
    MPI_Win_create(memory, size, 1, MPI_INFO_NULL, comm, &win);
    MPI_Win_lock_all(0, win);
    work(win);
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

inline void pairs_accumulate_atomically(MPI_Comm comm)
{
    struct Pair {
        short value;
        int owner;
    };
    constexpr short rounds = 40;
    std::array<Pair, 3> best{};
    with_window(comm, &best, sizeof best, [&](MPI_Win win) {
        for (short round = 1; round <= rounds; ++round) {
            const auto highest = static_cast<short>(round * ranks + rank);
            const std::array<Pair, 3> offered{{{round, rank}, {highest, rank}, {-1, rank}}};
            std::array<Pair, 3> seen{};
            MPI_Get_accumulate(&offered, 3, MPI_SHORT_INT, &seen, 3, MPI_SHORT_INT, 0, 0, 3,
                               MPI_SHORT_INT, MPI_MAXLOC, win);
            MPI_Win_flush(0, win);
            CHECK(seen[0].value >= round - 1 && seen[1].value % ranks == seen[1].owner);
        }
    });
    CHECK(rank > 0 || (best[0].value == rounds && best[0].owner == 0 &&
                       best[1].owner == ranks - 1 && best[2].value == 0));
}

// The first of two doubles is aligned, and some ranks also add to it alone.
inline void odd_addresses_accumulate_atomically(MPI_Comm comm)
{
    constexpr int rounds = 40, stride = 11;
    alignas(double) std::array<char, 32> memory{};
    MPI_Datatype spread;
    MPI_Type_create_hvector(2, 1, stride, MPI_DOUBLE, &spread);
    MPI_Type_commit(&spread);
    const std::array ones{1.0, 1.0};
    with_window(comm, &memory, sizeof memory, [&](MPI_Win win) {
        for (int round = 0; round < rounds; ++round) {
            MPI_Accumulate(&ones, 2, MPI_DOUBLE, 0, 0, 1, spread, MPI_SUM, win);
            MPI_Accumulate(&ones, 1, MPI_DOUBLE, 0, 0, 1, MPI_DOUBLE, MPI_SUM, win);
        }
        const int expected = 0, desired = 1 + rank;
        int old = -1, winners = 0;
        MPI_Compare_and_swap(&desired, &expected, &old, MPI_INT, 0, 25, win);
        MPI_Win_flush(0, win);
        winners = old == expected;
        MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, comm);
        CHECK(winners == 1);
    });
    MPI_Type_free(&spread);
    double aligned = 0, odd = 0;
    std::memcpy(&aligned, &memory[0], sizeof aligned);
    std::memcpy(&odd, &memory[stride], sizeof odd);
    CHECK(rank > 0 || (aligned == 2 * rounds * ranks && odd == rounds * ranks));
}

// A writer keeps two words equal, but only at the end of its epoch.
inline void lock_all_excludes_a_writer(MPI_Comm comm)
{
    std::array<int, 2> words{};
    MPI_Win win;
    MPI_Win_create(&words, sizeof words, sizeof(int), MPI_INFO_NULL, comm, &win);
    for (int round = 1; round <= 100; ++round) {
        std::array<int, 2> seen{};
        if (rank == 0)
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        else
            MPI_Win_lock_all(0, win);
        for (const int index : {0, 1}) {
            if (rank == 0)
                MPI_Put(&round, 1, MPI_INT, 0, index, 1, MPI_INT, win);
            else
                MPI_Get(&seen[index], 1, MPI_INT, 0, index, 1, MPI_INT, win);
            MPI_Win_flush(0, win);
        }
        CHECK((rank == 0 ? MPI_Win_unlock(0, win) : MPI_Win_unlock_all(win)) == MPI_SUCCESS);
        CHECK(seen[0] == seen[1]);
    }
    MPI_Win_free(&win);
}

inline void wrong_accesses_are_refused(MPI_Comm comm)
{
    std::array<int, 4> memory{};
    const std::array<int, 2> ones{1, 1};
    MPI_Win win;
    MPI_Win_create(&memory, 3 * sizeof(int), sizeof(int), MPI_INFO_NULL, comm, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    const auto put = [&](MPI_Aint at, int count) {
        return class_of(MPI_Put(&ones, 2, MPI_INT, next, at, count, MPI_INT, win));
    };
    CHECK(put(0, 2) == MPI_ERR_RMA_SYNC);
    CHECK(class_of(MPI_Win_unlock(next, win)) == MPI_ERR_RMA_SYNC);
    MPI_Win_fence(0, win);
    CHECK(put(2, 2) == MPI_ERR_RMA_RANGE && put(MPI_Aint{1} << 62, 2) == MPI_ERR_RMA_RANGE);
    CHECK(put(0, 1) == MPI_ERR_TRUNCATE && put(1, 2) == MPI_SUCCESS);
    MPI_Win_free(&win);
    CHECK((memory == std::array{0, 1, 1, 0}));
}
