// What the MPI programs that check their results have in common: options, payloads and verdicts.
#pragma once

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string_view>
#include <vector>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define NAMED(function) (Check{#function, &(function)})

using Bytes = std::vector<uint8_t>;

struct Check {
    const char* name;
    void (*body)(MPI_Comm);
};

constexpr int KiB = 1024;
constexpr int MiB = 1024 * KiB;

// One size for each way that a payload travels: injected, eager, and by rendezvous.
inline constexpr std::array protocol_sizes{8, 5 * KiB, 300 * KiB};

inline int rank;
inline int ranks;
inline int next;     // Most checks send around a ring: to the next rank,
inline int previous; // and from the previous one.
inline bool threads;
inline bool large;
inline int checks_passed;

inline void check(bool holds, const char* condition, const char* file, int line)
{
    if (holds)
        return;
    std::fprintf(stderr, "rank %d: %s:%d: false: %s\n", rank, file, line, condition);
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    std::abort();
}

// Differs with the sender, the serial number and the offset, so that no mix-up goes unseen.
inline Bytes payload(int sender, int serial, int size)
{
    Bytes bytes(size);
    auto state = static_cast<uint32_t>(sender * 1000003 + serial * 7919 + size);
    for (uint8_t& byte : bytes) {
        state = state * 1664525 + 1013904223;
        byte = state >> 24;
    }
    return bytes;
}

inline int length(const Bytes& bytes)
{
    return static_cast<int>(bytes.size());
}

inline void start(int argc, char** argv)
{
    for (const std::string_view option : std::span(argv + 1, argc - 1)) {
        if (option == "--threads") {
            threads = true;
        } else if (option == "--large") {
            large = true;
        } else {
            std::fprintf(stderr, "usage: %s [--threads] [--large]\n", argv[0]);
            std::exit(EXIT_FAILURE);
        }
    }

    const int level = threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int granted = 0;
    MPI_Init_thread(&argc, &argv, level, &granted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(granted >= level);
    CHECK(ranks >= 2);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
}

// A communicator each, so that a wildcard never meets a message of the next check.
inline void run(const Check& each)
{
    if (rank == 0)
        std::fprintf(stderr, "checking %s\n", each.name);
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    each.body(comm);
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    ++checks_passed;
}

inline void finish()
{
    if (rank == 0) {
        std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> library{};
        int size = 0;
        MPI_Get_library_version(library.data(), &size);
        const std::string_view text(library.data());
        const std::string_view name = text.substr(0, text.find_first_of(",\n"));
        std::printf("%d checks passed on %d ranks of %.*s\n", checks_passed, ranks,
                    static_cast<int>(name.size()), name.data());
    }
    MPI_Finalize();
}
