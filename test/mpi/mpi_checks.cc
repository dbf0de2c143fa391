// Exercises what MPI asks of a provider, on two ranks or more, and checks every result.
//
// Usage: mpi_checks [--threads] [--large]
//   --threads  runs under MPI_THREAD_MULTIPLE, and adds the threaded check
//   --large    adds payloads above weft's default room for unexpected messages

#include "harness.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <thread>
#include <utility>

namespace {

int bytes_in(const MPI_Status& status)
{
    int count = -1;
    MPI_Get_count(&status, MPI_BYTE, &count);
    return count;
}

// Nonblocking sends, which keep their payloads until the end of the scope and complete there.
class Outbox {
public:
    explicit Outbox(MPI_Comm comm) : comm_(comm) {}
    Outbox(const Outbox&) = delete;
    Outbox& operator=(const Outbox&) = delete;

    ~Outbox()
    {
        MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    }

    void send(int to, int tag, int size)
    {
        const Bytes& bytes = payloads_.emplace_back(payload(rank, tag, size));
        MPI_Isend(bytes.data(), size, MPI_BYTE, to, tag, comm_, &requests_.emplace_back());
    }

private:
    MPI_Comm comm_;
    std::vector<Bytes> payloads_;
    std::vector<MPI_Request> requests_;
};

// Checks that a receive holds what Outbox::send sent with this tag and size.
void verify(Bytes buffer, const MPI_Status& status, int from, int tag, int size)
{
    CHECK(status.MPI_SOURCE == from);
    CHECK(status.MPI_TAG == tag);
    CHECK(bytes_in(status) == size);
    buffer.resize(size);
    CHECK(buffer == payload(from, tag, size));
}

void receive(MPI_Comm comm, int from, int tag, int size)
{
    Bytes buffer(size);
    MPI_Status status;
    MPI_Recv(buffer.data(), size, MPI_BYTE, from, tag, comm, &status);
    verify(std::move(buffer), status, from, tag, size);
}

// Both sides of every power of two, which is where providers change protocol.
std::vector<int> sizes()
{
    std::vector<int> all{0};
    for (int size = 2; size <= MiB; size *= 2)
        all.insert(all.end(), {size - 1, size, size + 1});
    if (large)
        all.push_back(80 * MiB + 1);
    return all;
}

void posted_receives(MPI_Comm comm)
{
    // Distance 0 is a send to self.
    for (int distance = 0; distance < ranks; ++distance) {
        const int from = (rank + ranks - distance) % ranks;
        for (const int size : sizes()) {
            Bytes buffer(size);
            MPI_Request request;
            MPI_Irecv(buffer.data(), size, MPI_BYTE, from, distance, comm, &request);
            MPI_Barrier(comm);
            const Bytes sent = payload(rank, distance, size);
            MPI_Send(sent.data(), size, MPI_BYTE, (rank + distance) % ranks, distance, comm);
            MPI_Status status;
            MPI_Wait(&request, &status);
            verify(std::move(buffer), status, from, distance, size);
        }
    }
}

void unexpected_messages_in_reverse(MPI_Comm comm)
{
    const std::vector<int> all = sizes();
    const int count = static_cast<int>(all.size());
    Outbox outbox(comm);
    for (int tag = 0; tag < count; ++tag)
        outbox.send(next, tag, all[tag]);
    for (int tag = count - 1; tag >= 0; --tag)
        receive(comm, previous, tag, all[tag]);
}

// A small message must not overtake a large one from the same sender.
void wildcards_keep_each_senders_order(MPI_Comm comm)
{
    constexpr int count = 30;
    const auto size_of = [](int tag) { return protocol_sizes[tag % protocol_sizes.size()]; };
    Outbox outbox(comm);
    for (int tag = 0; tag < count; ++tag) {
        for (int to = 0; to < ranks; ++to)
            outbox.send(to, tag, size_of(tag));
    }
    std::vector<int> next_tag(ranks);
    for (int i = 0; i < count * ranks; ++i) {
        Bytes buffer(protocol_sizes.back());
        MPI_Status status;
        MPI_Recv(buffer.data(), length(buffer), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm,
                 &status);
        const int tag = next_tag.at(status.MPI_SOURCE)++;
        verify(std::move(buffer), status, status.MPI_SOURCE, tag, size_of(tag));
    }
}

void receives_match_in_posted_order(MPI_Comm comm)
{
    constexpr int tag = 7;
    constexpr int count = 8;
    std::array<int, count> values{};
    std::array<MPI_Request, count> requests{};
    for (int i = 0; i < count; ++i) {
        MPI_Irecv(&values[i], 1, MPI_INT, (i & 1) != 0 ? previous : MPI_ANY_SOURCE,
                  (i & 2) != 0 ? tag : MPI_ANY_TAG, comm, &requests[i]);
    }
    MPI_Barrier(comm);
    for (int i = 0; i < count; ++i)
        MPI_Send(&i, 1, MPI_INT, next, tag, comm);
    MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE);
    for (int i = 0; i < count; ++i)
        CHECK(values[i] == i);
}

void communicators_are_apart(MPI_Comm comm)
{
    MPI_Comm other;
    MPI_Comm_dup(comm, &other);
    {
        Outbox first(comm);
        Outbox second(other);
        first.send(next, 1, 10);
        second.send(next, 1, 20);
        receive(other, previous, 1, 20);
        receive(comm, previous, 1, 10);
    }
    MPI_Comm_free(&other);
}

bool is_waiting(MPI_Comm comm, int tag)
{
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, comm, &found, MPI_STATUS_IGNORE);
    return found != 0;
}

void probe_leaves_the_message(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        Outbox outbox(comm);
        outbox.send(next, 1, size);
        MPI_Status status;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &status);
        CHECK(status.MPI_SOURCE == previous && status.MPI_TAG == 1 && bytes_in(status) == size);
        CHECK(is_waiting(comm, 1));
        CHECK(!is_waiting(comm, 2));
        receive(comm, previous, 1, size);
    }
}

void mprobe_takes_the_message(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        Outbox outbox(comm);
        outbox.send(next, 1, size);
        outbox.send(next, 1, size + 1);
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, 1, comm, &message, &status);
        CHECK(bytes_in(status) == size);
        receive(comm, previous, 1, size + 1);
        Bytes buffer(size);
        MPI_Mrecv(buffer.data(), size, MPI_BYTE, &message, &status);
        verify(std::move(buffer), status, previous, 1, size);
    }
}

void ssend_waits_for_its_receive(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        const Bytes sent = payload(rank, 1, size);
        MPI_Request request;
        MPI_Issend(sent.data(), size, MPI_BYTE, next, 1, comm, &request);
        MPI_Probe(previous, 1, comm, MPI_STATUS_IGNORE);
        MPI_Barrier(comm);
        int done = 0;
        MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(done == 0);
        MPI_Barrier(comm);
        receive(comm, previous, 1, size);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

void cancelled_receive_matches_nothing(MPI_Comm comm)
{
    Bytes untouched(8);
    MPI_Request request;
    MPI_Irecv(untouched.data(), 8, MPI_BYTE, previous, 1, comm, &request);
    MPI_Cancel(&request);
    MPI_Status status;
    MPI_Wait(&request, &status);
    int cancelled = 0;
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled != 0);

    MPI_Barrier(comm);
    Outbox outbox(comm);
    outbox.send(next, 1, 8);
    receive(comm, previous, 1, 8);
    CHECK(untouched == Bytes(8));
}

void truncation_stays_in_the_buffer(MPI_Comm comm)
{
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    // Over its own shared memory, Intel MPI raises the error there instead.
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (const int size : protocol_sizes) {
        Outbox outbox(comm);
        outbox.send(next, 1, size);
        outbox.send(next, 2, size);

        const int room = size / 2;
        Bytes buffer(size);
        MPI_Request request;
        MPI_Irecv(buffer.data(), room, MPI_BYTE, previous, 1, comm, &request);
        int error = MPI_SUCCESS;
        MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &error);
        CHECK(error == MPI_ERR_TRUNCATE);

        Bytes expected = payload(previous, 1, size);
        std::fill(expected.begin() + room, expected.end(), 0);
        CHECK(buffer == expected);
        receive(comm, previous, 2, size);
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
}

void strided_datatype(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        MPI_Datatype every_other;
        MPI_Type_vector(size, 1, 2, MPI_BYTE, &every_other);
        MPI_Type_commit(&every_other);
        const Bytes sent = payload(rank, 0, 2 * size);
        Bytes buffer(sent.size());
        MPI_Sendrecv(sent.data(), 1, every_other, next, 0, buffer.data(), 1, every_other, previous,
                     0, comm, MPI_STATUS_IGNORE);
        MPI_Type_free(&every_other);

        Bytes expected = payload(previous, 0, 2 * size);
        for (size_t gap = 1; gap < expected.size(); gap += 2)
            expected[gap] = 0;
        CHECK(buffer == expected);
    }
}

void broadcast(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        for (int root = 0; root < ranks; ++root) {
            Bytes buffer = payload(rank, 0, size);
            MPI_Bcast(buffer.data(), size, MPI_BYTE, root, comm);
            CHECK(buffer == payload(root, 0, size));
        }
    }
}

void allreduce(MPI_Comm comm)
{
    for (const int count : protocol_sizes) {
        std::vector<int> values(count);
        std::iota(values.begin(), values.end(), rank);
        MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_INT, MPI_SUM, comm);
        for (int i = 0; i < count; ++i)
            CHECK(values[i] == i * ranks + ranks * (ranks - 1) / 2);
    }
}

void nonblocking_alltoall(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        Bytes sent;
        Bytes expected;
        for (int peer = 0; peer < ranks; ++peer) {
            std::ranges::copy(payload(rank, peer, size), std::back_inserter(sent));
            std::ranges::copy(payload(peer, rank, size), std::back_inserter(expected));
        }
        Bytes buffer(sent.size());
        MPI_Request request;
        MPI_Ialltoall(sent.data(), size, MPI_BYTE, buffer.data(), size, MPI_BYTE, comm, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(buffer == expected);
    }
}

void threads_share_the_endpoint(MPI_Comm comm)
{
    std::array<std::jthread, 4> workers;
    int tag = 0;
    for (std::jthread& thread : workers) {
        thread = std::jthread([comm, tag = tag++] {
            for (int round = 0; round < (large ? 200 : 20); ++round) {
                Outbox outbox(comm);
                for (const int size : protocol_sizes)
                    outbox.send(next, tag, size + round);
                for (const int size : protocol_sizes)
                    receive(comm, previous, tag, size + round);
            }
        });
    }
}

} // namespace

int main(int argc, char** argv)
{
    start(argc, argv);
    std::vector checks{NAMED(posted_receives),
                       NAMED(unexpected_messages_in_reverse),
                       NAMED(wildcards_keep_each_senders_order),
                       NAMED(receives_match_in_posted_order),
                       NAMED(communicators_are_apart),
                       NAMED(probe_leaves_the_message),
                       NAMED(mprobe_takes_the_message),
                       NAMED(ssend_waits_for_its_receive),
                       NAMED(cancelled_receive_matches_nothing),
                       NAMED(truncation_stays_in_the_buffer),
                       NAMED(strided_datatype),
                       NAMED(broadcast),
                       NAMED(allreduce),
                       NAMED(nonblocking_alltoall)};
    if (threads)
        checks.push_back(NAMED(threads_share_the_endpoint));
    for (const Check& each : checks)
        run(each);
    finish();
}
