// What a launcher's settings can break on any MPI: ranks that share a host, shared windows, spawned
// processes and sessions.
//
// Usage: mpi_portable RANKS_PER_HOST [spawn] [session] [linger] [--threads]
#include "harness.h"

#include <chrono>
#include <string>
#include <thread>

namespace {

int ranks_per_host;
char* program;

void ring(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        const Bytes sent = payload(rank, 0, size);
        Bytes received(size);
        MPI_Sendrecv(sent.data(), size, MPI_BYTE, next, 0, received.data(), size, MPI_BYTE,
                     previous, 0, comm, MPI_STATUS_IGNORE);
        CHECK(received == payload(previous, 0, size));
    }
}

void shared_window(MPI_Comm comm)
{
    MPI_Comm host;
    MPI_Comm_split_type(comm, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    int place = 0;
    int count = 0;
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &count);
    CHECK(count == ranks_per_host);

    int* word = nullptr;
    MPI_Win window;
    MPI_Win_allocate_shared(sizeof(int), sizeof(int), MPI_INFO_NULL, host,
                            static_cast<void*>(&word), &window);
    *word = 100 + place;
    MPI_Win_fence(0, window);
    for (int other = 0; other < count; ++other) {
        MPI_Aint size = 0;
        int unit = 0;
        MPI_Win_shared_query(window, other, &size, &unit, static_cast<void*>(&word));
        CHECK(*word == 100 + other);
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

// Parents and child call it. Each side learns how many the other has.
void count_others(MPI_Comm family)
{
    const int one = 1;
    int sum = 0;
    int others = 0;
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, family);
    MPI_Comm_remote_size(family, &others);
    CHECK(sum == others);
    MPI_Comm_disconnect(&family);
}

void spawn(MPI_Comm comm)
{
    MPI_Comm family;
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, comm, &family, MPI_ERRCODES_IGNORE);
    count_others(family);
}

int be_spawned()
{
    MPI_Init(nullptr, nullptr);
    MPI_Comm family;
    MPI_Comm_get_parent(&family);
    CHECK(family != MPI_COMM_NULL);
    count_others(family);
    return MPI_Finalize();
}

void session(MPI_Comm)
{
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    MPI_Session own;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &own);
    MPI_Group_from_session_pset(own, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "weft", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    ring(comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&own);
#else
    CHECK(!"this MPI has sessions");
#endif
}

// Gives weft_run's watcher the time to see every rank.
void linger(MPI_Comm)
{
    std::this_thread::sleep_for(std::chrono::milliseconds(700));
}

} // namespace

int main(int argc, char** argv)
{
    if (argc == 1)
        return be_spawned();
    program = argv[0];
    ranks_per_host = std::stoi(argv[1]);
    std::vector checks{NAMED(ring), NAMED(shared_window)};
    std::vector options{program};
    for (char* word : std::span(argv + 2, argc - 2)) {
        if (word == std::string_view("spawn"))
            checks.push_back(NAMED(spawn));
        else if (word == std::string_view("session"))
            checks.push_back(NAMED(session));
        else if (word == std::string_view("linger"))
            checks.push_back(NAMED(linger));
        else
            options.push_back(word);
    }
    start(static_cast<int>(options.size()), options.data());
    for (const Check& each : checks)
        run(each);
    finish();
}
