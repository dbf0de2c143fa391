// Send modes, requests, tags and counters.
#pragma once

#include <sys/resource.h>

#include "../harness.h"

#include <climits>
#include <numeric>
#include <string>
#include <thread>

inline int class_of(int error)
{
    MPI_Error_class(error, &error);
    return error;
}

// One of weft's counters through MPI_T, which counts from the making of a handle.
class Counter {
public:
    explicit Counter(const std::string& name)
    {
        int level = 0, index = 0, count = 0;
        MPI_T_init_thread(threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
        CHECK(MPI_T_pvar_get_index(("pml_weft_" + name).c_str(), MPI_T_PVAR_CLASS_COUNTER,
                                   &index) == 0);
        MPI_T_pvar_session_create(&session_);
        CHECK(MPI_T_pvar_handle_alloc(session_, index, nullptr, &handle_, &count) == 0 &&
              count == 1);
    }
    Counter(const Counter&) = delete;
    Counter& operator=(const Counter&) = delete;

    ~Counter()
    {
        MPI_T_pvar_session_free(&session_);
        MPI_T_finalize();
    }

    unsigned long long value() const
    {
        unsigned long long count = 0;
        CHECK(MPI_T_pvar_read(session_, handle_, &count) == 0);
        return count;
    }

private:
    MPI_T_pvar_session session_{};
    MPI_T_pvar_handle handle_{};
};

// The progress thread would write the rest during the pause. In a round it may also write an ACK.
inline void a_burst_has_left_after_waitall(MPI_Comm comm)
{
    const Counter writes{"writes"};
    constexpr int burst = 32;
    std::array<MPI_Request, burst> requests{};
    bool has_left = false;
    for (int round = 0; round < 8; ++round) {
        MPI_Barrier(comm);
        for (MPI_Request& request : requests)
            MPI_Isend(&rank, 1, MPI_INT, next, 0, comm, &request);
        MPI_Waitall(burst, requests.data(), MPI_STATUSES_IGNORE);
        const auto before = writes.value();
        std::this_thread::sleep_for(std::chrono::milliseconds{10});
        has_left |= writes.value() == before;
        for (int left = burst, value = 0; left > 0; --left)
            MPI_Recv(&value, 1, MPI_INT, previous, 0, comm, MPI_STATUS_IGNORE);
    }
    CHECK(has_left);
}

inline void every_send_mode(MPI_Comm comm)
{
    Bytes attached(MiB);
    MPI_Buffer_attach(attached.data(), length(attached));
    for (const int size : protocol_sizes) {
        Bytes sent(size), received(size);
        MPI_Request receive, send;
        MPI_Recv_init(received.data(), size, MPI_BYTE, previous, 0, comm, &receive);
        int serial = 0;
        const auto exchange = [&](auto send_it) {
            std::ranges::copy(payload(rank, ++serial, size), sent.begin());
            MPI_Start(&receive);
            MPI_Barrier(comm); // for the ready mode
            send_it();
            std::ranges::fill(sent, 0);
            MPI_Wait(&receive, MPI_STATUS_IGNORE);
            CHECK(received == payload(previous, serial, size));
        };
        for (const auto call : {MPI_Send, MPI_Bsend, MPI_Ssend, MPI_Rsend})
            exchange([&] { call(sent.data(), size, MPI_BYTE, next, 0, comm); });
        for (const auto call : {MPI_Isend, MPI_Ibsend, MPI_Issend, MPI_Irsend}) {
            exchange([&] {
                call(sent.data(), size, MPI_BYTE, next, 0, comm, &send);
                MPI_Wait(&send, MPI_STATUS_IGNORE);
            });
        }
        for (const auto call : {MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init, MPI_Rsend_init}) {
            call(sent.data(), size, MPI_BYTE, next, 0, comm, &send);
            for (int round = 0; round < 2; ++round) {
                exchange([&] {
                    MPI_Start(&send);
                    MPI_Wait(&send, MPI_STATUS_IGNORE);
                });
            }
            MPI_Request_free(&send);
        }
        MPI_Request_free(&receive);
    }
    void* start = nullptr;
    int size = 0;
    MPI_Buffer_detach(&start, &size);
}

inline void buffered_send_needs_room(MPI_Comm comm)
{
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    Bytes bytes = payload(rank, 0, MiB), attached(MiB + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(attached.data(), length(attached));
    CHECK(MPI_Bsend(bytes.data(), MiB, MPI_BYTE, next, 0, comm) == MPI_SUCCESS);
    CHECK(class_of(MPI_Bsend(bytes.data(), MiB, MPI_BYTE, next, 0, comm)) == MPI_ERR_BUFFER);
    MPI_Barrier(comm);
    MPI_Recv(bytes.data(), MiB, MPI_BYTE, previous, 0, comm, MPI_STATUS_IGNORE);
    CHECK(bytes == payload(previous, 0, MiB));
    void* start = nullptr;
    int size = 0;
    MPI_Buffer_detach(&start, &size);
}

inline void buffered_send_reuses_room(MPI_Comm comm)
{
    Bytes bytes = payload(rank, 0, KiB), attached(KiB + MPI_BSEND_OVERHEAD);
    MPI_Buffer_attach(attached.data(), length(attached));
    for (int tag = 0; tag < 2; ++tag)
        MPI_Bsend(bytes.data(), KiB, MPI_BYTE, next, tag, comm);
    for (int tag = 0; tag < 2; ++tag) {
        MPI_Recv(bytes.data(), KiB, MPI_BYTE, previous, tag, comm, MPI_STATUS_IGNORE);
        CHECK(bytes == payload(previous, 0, KiB));
    }
    void* start = nullptr;
    int size = 0;
    MPI_Buffer_detach(&start, &size);
}

// It passes through 256 pages of shared memory.
inline void first_long_message_finds_its_pages(MPI_Comm comm)
{
    const auto faults = [] {
        rusage usage{};
        getrusage(RUSAGE_THREAD, &usage);
        return usage.ru_minflt;
    };
    Bytes out = payload(rank, 0, 2 * MiB), in(out.size());
    MPI_Barrier(comm);
    const long before = faults();
    MPI_Sendrecv(out.data(), length(out), MPI_BYTE, next, 0, in.data(), length(in), MPI_BYTE,
                 previous, 0, comm, MPI_STATUS_IGNORE);
    CHECK(faults() - before < 200);
    CHECK(in == payload(previous, 0, 2 * MiB));
}

inline void persistent_receive_can_be_cancelled(MPI_Comm comm)
{
    int value = -1;
    MPI_Request request;
    MPI_Recv_init(&value, 1, MPI_INT, previous, 0, comm, &request);
    for (const bool cancels : {true, false}) {
        MPI_Start(&request);
        if (cancels)
            MPI_Cancel(&request);
        else
            MPI_Send(&rank, 1, MPI_INT, next, 0, comm);
        MPI_Status status;
        MPI_Wait(&request, &status);
        int was_cancelled = 0;
        MPI_Test_cancelled(&status, &was_cancelled);
        CHECK((was_cancelled != 0) == cancels && value == (cancels ? -1 : previous));
        MPI_Barrier(comm);
    }
    MPI_Request_free(&request);
}

// Their communicator and datatype are freed too.
inline void freed_requests_go_on(MPI_Comm comm)
{
    MPI_Comm own;
    MPI_Comm_dup(comm, &own);
    const std::array lengths{MiB / 2 - 1, MiB / 2 + 1}, starts{0, MiB};
    MPI_Datatype uneven;
    MPI_Type_indexed(2, lengths.data(), starts.data(), MPI_BYTE, &uneven);
    MPI_Type_commit(&uneven);

    const Bytes sent = payload(rank, 0, MiB);
    Bytes received(2 * MiB);
    MPI_Request receive, send;
    MPI_Irecv(received.data(), 1, uneven, previous, 0, own, &receive);
    MPI_Isend(sent.data(), MiB, MPI_BYTE, next, 0, own, &send);
    MPI_Request_free(&send);
    MPI_Type_free(&uneven);
    MPI_Comm_free(&own);
    MPI_Wait(&receive, MPI_STATUS_IGNORE);
    received.erase(received.begin() + lengths[0], received.begin() + starts[1]);
    received.resize(MiB);
    CHECK(received == payload(previous, 0, MiB));
    MPI_Barrier(comm);
}

inline void tags_have_their_full_range(MPI_Comm comm)
{
    int* highest = nullptr;
    int is_set = 0;
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &highest, &is_set);
    CHECK(is_set && *highest == INT_MAX);

    int value = -1, sum = 0;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    // Its messages have tags of Open MPI's own, which no wildcard may take.
    MPI_Scan(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    MPI_Send(&rank, 1, MPI_INT, next, INT_MAX, comm);
    MPI_Status status;
    MPI_Wait(&request, &status);
    CHECK(value == previous && status.MPI_TAG == INT_MAX && sum == rank * (rank + 1) / 2);
}

// More than weft takes for a rank that calls nothing. A few are too long to inject.
inline void sends_wait_in_order_for_room(MPI_Comm comm)
{
    constexpr int batch = 10'000, longest = 80;
    int count = 0;
    if (rank == 0) {
        std::vector<int> serials(1'000'000);
        std::iota(serials.begin(), serials.end(), 0);
        std::vector<MPI_Request> requests;
        for (const Counter stalls{"stalls"}; stalls.value() == 0;) {
            CHECK(count + batch + longest < std::ssize(serials));
            for (const int end = count + batch; count < end; ++count)
                MPI_Isend(&serials[count], count % 1000 == 0 ? longest : 1, MPI_INT, 1, 0, comm,
                          &requests.emplace_back());
        }
        MPI_Send(&count, 1, MPI_INT, 1, 1, comm);
        MPI_Waitall(count, requests.data(), MPI_STATUSES_IGNORE);
    } else if (rank == 1) {
        std::this_thread::sleep_for(std::chrono::milliseconds{200});
        MPI_Recv(&count, 1, MPI_INT, 0, 1, comm, MPI_STATUS_IGNORE);
        for (int serial = 0; serial < count; ++serial) {
            std::array<int, longest> message{};
            MPI_Recv(&message, longest, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
            CHECK(message[0] == serial);
        }
    }
}

inline void counters_are_variables(MPI_Comm comm)
{
    const Counter sent{"bytes_sent"};
    Bytes bytes(5000);
    MPI_Sendrecv_replace(bytes.data(), length(bytes), MPI_BYTE, next, 0, previous, 0, comm,
                         MPI_STATUS_IGNORE);
    CHECK(sent.value() == bytes.size());
}
