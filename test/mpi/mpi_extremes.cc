// The few calls that some MPI gets wrong on any provider, unless weft keeps it from that.
//
// Usage: mpi_extremes [--threads] [--signed]
#include "harness.h"

#include <algorithm>

namespace {

constexpr int cell_count = 256;
constexpr int start_value = 5;

using Cells = std::array<int, cell_count>;

enum class Kind { created, allocated, with_hints };

// Each rank does `access` to its neighbour's window. Returns what has become of its own.
Cells after(MPI_Comm comm, Kind kind, void (*access)(MPI_Win))
{
    MPI_Info hints;
    MPI_Info_create(&hints);
    if (kind == Kind::with_hints) { // These make MPICH and Intel MPI use a provider's atomics.
        MPI_Info_set(hints, "accumulate_ops", "same_op");
        MPI_Info_set(hints, "disable_shm_accumulate", "true");
    }
    alignas(8) Cells own{};
    int* memory = own.data();
    MPI_Win window;
    if (kind == Kind::allocated)
        MPI_Win_allocate(sizeof own, sizeof(int), hints, comm, static_cast<void*>(&memory),
                         &window);
    else
        MPI_Win_create(memory, sizeof own, sizeof(int), hints, comm, &window);
    MPI_Info_free(&hints);

    std::fill_n(memory, cell_count, start_value);
    MPI_Win_fence(0, window);
    access(window);
    MPI_Win_fence(0, window);
    Cells result{};
    std::copy_n(memory, cell_count, result.begin());
    MPI_Win_free(&window);
    return result;
}

constexpr std::array kinds{Kind::created, Kind::allocated, Kind::with_hints};

void signed_extremes(MPI_Comm comm)
{
    static const int negative = -7;
    static std::array<int, 2> old;
    for (const Kind kind : kinds) {
        const Cells cells = after(comm, kind, [](MPI_Win window) {
            MPI_Accumulate(&negative, 1, MPI_INT, next, 0, 1, MPI_INT, MPI_MIN, window);
            MPI_Accumulate(&negative, 1, MPI_INT, next, 1, 1, MPI_INT, MPI_MAX, window);
            MPI_Fetch_and_op(&negative, &old.front(), MPI_INT, next, 2, MPI_MIN, window);
            MPI_Fetch_and_op(&negative, &old.back(), MPI_INT, next, 3, MPI_MAX, window);
        });
        CHECK(cells[0] == negative && cells[1] == start_value);
        CHECK(cells[2] == negative && cells[3] == start_value);
        CHECK(old[0] == start_value && old[1] == start_value);
    }
}

void unsigned_extremes(MPI_Comm comm)
{
    static const unsigned largest = -1;
    static unsigned old;
    for (const Kind kind : kinds) {
        const Cells cells = after(comm, kind, [](MPI_Win window) {
            MPI_Accumulate(&largest, 1, MPI_UNSIGNED, next, 0, 1, MPI_UNSIGNED, MPI_MIN, window);
            MPI_Fetch_and_op(&largest, &old, MPI_UNSIGNED, next, 1, MPI_MAX, window);
        });
        CHECK(cells[0] == start_value && cells[1] == -1 && old == start_value);
    }
}

// Open MPI does a short MPI_Reduce itself.
void longs_keep_their_sign(MPI_Comm comm)
{
    const long own = rank == 0 ? start_value : -1;
    long as_signed = 0, as_unsigned = 0;
    MPI_Reduce(&own, &as_signed, 1, MPI_LONG, MPI_MIN, 0, comm);
    MPI_Reduce(&own, &as_unsigned, 1, MPI_UNSIGNED_LONG, MPI_MIN, 0, comm);
    CHECK(rank != 0 || (as_signed == -1 && as_unsigned == start_value));
}

void wide_swap(MPI_Comm comm)
{
    static const int64_t both = int64_t{start_value} << 32 | start_value;
    static const int64_t zero = 0;
    static int64_t old;
    for (const Kind kind : kinds) {
        const Cells cells = after(comm, kind, [](MPI_Win window) {
            MPI_Compare_and_swap(&zero, &both, &old, MPI_INT64_T, next, 0, window);
        });
        CHECK(old == both && cells[0] == 0 && cells[1] == 0 && cells[2] == start_value);
    }
}

// It has more pieces than a provider takes in one call, and they differ on the two sides.
void scattered_sum(MPI_Comm comm)
{
    constexpr int pairs = cell_count / 4;
    static const std::vector<int> ones(cell_count, 1);
    for (const Kind kind : kinds) {
        const Cells cells = after(comm, kind, [](MPI_Win window) {
            MPI_Datatype singly;
            MPI_Datatype in_pairs;
            MPI_Type_vector(2 * pairs, 1, 2, MPI_INT, &singly);
            MPI_Type_vector(pairs, 2, 4, MPI_INT, &in_pairs);
            MPI_Type_commit(&singly);
            MPI_Type_commit(&in_pairs);
            MPI_Accumulate(ones.data(), 1, singly, next, 0, 1, in_pairs, MPI_SUM, window);
            MPI_Type_free(&singly);
            MPI_Type_free(&in_pairs);
        });
        for (int i = 0; i < cell_count; ++i)
            CHECK(cells[i] == start_value + (i % 4 < 2 ? 1 : 0));
    }
}

} // namespace

int main(int argc, char** argv)
{
    const bool is_signed_only = argv[argc - 1] == std::string_view{"--signed"};
    start(is_signed_only ? argc - 1 : argc, argv);
    for (const Check& each : {NAMED(signed_extremes), NAMED(wide_swap), NAMED(scattered_sum)})
        run(each);
    if (!is_signed_only) {
        run(NAMED(unsigned_extremes));
        run(NAMED(longs_keep_their_sign));
    }
    finish();
}
