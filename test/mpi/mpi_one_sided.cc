// Exercises MPI's one-sided calls on each kind of window, on two ranks or more, and checks every
// result. An MPI may serve such calls from shared memory or with messages, so the program prints,
// for each kind, the least RMA and atomic traffic that a provider has seen if it did neither.
//
// Usage: mpi_one_sided [--threads] [--large]
//   --threads  runs under MPI_THREAD_MULTIPLE, and adds the threaded check
//   --large    adds a larger transfer, and more rounds

#include "harness.h"

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <complex>
#include <cstring>
#include <thread>

#define NUMBER(T, type) number<T>(#type, type)
#define OPERATOR(op) (Operator{#op, op})

namespace {

using Words = std::vector<int64_t>;

constexpr int word = sizeof(int64_t);

MPI_Info hints;

struct Exposure {
    MPI_Win win = MPI_WIN_NULL;
    Bytes storage;
    uint8_t* memory = nullptr;
    MPI_Aint start = 0; // The displacement of the first byte.
};

void create(Exposure& made, MPI_Comm comm, int size)
{
    made.storage.resize(size);
    made.memory = made.storage.data();
    MPI_Win_create(made.memory, size, 1, hints, comm, &made.win);
}

void allocate(Exposure& made, MPI_Comm comm, int size)
{
    MPI_Win_allocate(size, 1, hints, comm, &made.memory, &made.win);
}

// Freeing the window detaches the memory.
void dynamic(Exposure& made, MPI_Comm comm, int size)
{
    made.storage.resize(size);
    made.memory = made.storage.data();
    MPI_Win_create_dynamic(hints, comm, &made.win);
    MPI_Win_attach(made.win, made.memory, size);
    MPI_Get_address(made.memory, &made.start);
}

struct Kind {
    const char* name;
    void (*expose)(Exposure&, MPI_Comm, int size);
};

Kind kind;

// What this rank has asked of others: bytes in contiguous puts and gets, and atomics on one word.
std::atomic<int64_t> bytes_moved;
std::atomic<int64_t> atomics_made;

int rounds()
{
    return large ? 300 : 30;
}

// Zeroed memory on every rank, in a window of the current kind. Offsets are in bytes.
class Window {
public:
    Window(MPI_Comm comm, int size) : comm_(comm), starts_(ranks)
    {
        kind.expose(own_, comm, size);
        std::memset(own_.memory, 0, size);
        MPI_Allgather(&own_.start, 1, MPI_AINT, starts_.data(), 1, MPI_AINT, comm);
    }

    Window(const Window&) = delete;
    Window& operator=(const Window&) = delete;

    ~Window()
    {
        MPI_Barrier(comm_);
        MPI_Win_free(&own_.win);
    }

    operator MPI_Win() const { return own_.win; }
    MPI_Aint at(int target, int offset) const { return starts_[target] + offset; }

    uint8_t* memory(int offset) { return own_.memory + offset; }

    int64_t word_at(int offset) const
    {
        int64_t value = 0;
        std::memcpy(&value, own_.memory + offset, word);
        return value;
    }

    bool holds(const Bytes& bytes, int offset) const
    {
        return std::equal(bytes.begin(), bytes.end(), own_.memory + offset);
    }

    void put(const void* from, int size, int target, int offset)
    {
        MPI_Put(from, size, MPI_BYTE, target, at(target, offset), size, MPI_BYTE, own_.win);
        bytes_moved += target == rank ? 0 : size;
    }

    void get(void* into, int size, int target, int offset)
    {
        MPI_Get(into, size, MPI_BYTE, target, at(target, offset), size, MPI_BYTE, own_.win);
        bytes_moved += target == rank ? 0 : size;
    }

    // These two complete before they return, so they need a passive epoch.
    int64_t fetch_and_op(int64_t operand, MPI_Op op, int target, int offset)
    {
        int64_t old = -1;
        MPI_Fetch_and_op(&operand, &old, MPI_INT64_T, target, at(target, offset), op, own_.win);
        MPI_Win_flush(target, own_.win);
        atomics_made += target == rank ? 0 : 1;
        return old;
    }

    int64_t compare_and_swap(int64_t expected, int64_t desired, int target, int offset)
    {
        int64_t old = -1;
        MPI_Compare_and_swap(&desired, &expected, &old, MPI_INT64_T, target, at(target, offset),
                             own_.win);
        MPI_Win_flush(target, own_.win);
        atomics_made += target == rank ? 0 : 1;
        return old;
    }

protected:
    MPI_Comm comm_;

private:
    Exposure own_;
    std::vector<MPI_Aint> starts_;
};

// A window that spends its life in one MPI_Win_lock_all epoch.
class OpenWindow : public Window {
public:
    OpenWindow(MPI_Comm comm, int size) : Window(comm, size) { MPI_Win_lock_all(0, *this); }
    ~OpenWindow() { MPI_Win_unlock_all(*this); }

    // After this, every rank sees all that any rank did before it.
    void settle()
    {
        MPI_Win_flush_all(*this);
        MPI_Win_sync(*this);
        MPI_Barrier(comm_);
        MPI_Win_sync(*this);
    }
};

// Both sides of the sizes at which providers tend to change protocol.
std::vector<int> sizes()
{
    std::vector<int> all{0, 1};
    for (int size = 8; size <= 256 * KiB; size *= large ? 2 : 8)
        all.insert(all.end(), {size - 1, size, size + 1});
    all.push_back(8 * MiB + 1); // More than Open MPI moves in one operation.
    if (large)
        all.push_back(80 * MiB + 1);
    return all;
}

// Each transfer starts at an odd address, between two bytes that it must leave alone.
void fence(MPI_Comm comm)
{
    Window window(comm, sizes().back() + 2);
    for (const int size : sizes()) {
        const Bytes sent = payload(rank, 0, size);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
        window.put(sent.data(), size, next, 1);
        MPI_Win_fence(0, window);
        CHECK(window.holds(payload(previous, 0, size), 1));
        CHECK(*window.memory(0) == 0 && *window.memory(size + 1) == 0);

        Bytes fetched(size + 2);
        window.get(&fetched[1], size, next, 1);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        CHECK(std::equal(sent.begin(), sent.end(), &fetched[1]));
        CHECK(fetched.front() == 0 && fetched.back() == 0);
    }
}

MPI_Group group_of(MPI_Comm comm, int member)
{
    MPI_Group all;
    MPI_Group one;
    MPI_Comm_group(comm, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

void post_start_complete_wait(MPI_Comm comm)
{
    constexpr int half = protocol_sizes.back();
    Window window(comm, 2 * half);
    MPI_Group origin = group_of(comm, previous);
    MPI_Group target = group_of(comm, next);
    for (const int size : protocol_sizes) {
        std::ranges::copy(payload(rank, 1, size), window.memory(half));
        const Bytes sent = payload(rank, 0, size);
        Bytes fetched(size);
        MPI_Win_post(origin, 0, window);
        MPI_Win_start(target, 0, window);
        window.put(sent.data(), size, next, 0);
        window.get(fetched.data(), size, next, half);
        MPI_Win_complete(window);
        CHECK(fetched == payload(next, 1, size));
        MPI_Win_wait(window);
        CHECK(window.holds(payload(previous, 0, size), 0));
    }
    MPI_Group_free(&origin);
    MPI_Group_free(&target);
}

// Loses counts unless something keeps the other ranks out.
void add_one_unsafely(Window& window, int target, int offset)
{
    int64_t count = -1;
    window.get(&count, word, target, offset);
    MPI_Win_flush(target, window);
    ++count;
    window.put(&count, word, target, offset);
    MPI_Win_flush(target, window);
}

void exclusive_lock(MPI_Comm comm)
{
    Window window(comm, word);
    for (int round = 0; round < rounds(); ++round) {
        for (int target = 0; target < ranks; ++target) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
            add_one_unsafely(window, target, 0);
            MPI_Win_unlock(target, window);
        }
    }
    MPI_Barrier(comm);
    int64_t count = -1;
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    window.get(&count, word, next, 0);
    MPI_Win_unlock(next, window);
    CHECK(count == rounds() * ranks);
}

// A local flush frees the origin's buffer. After a full one, a message may announce the data.
void flushes(MPI_Comm comm)
{
    OpenWindow window(comm, sizes().back());
    for (const int size : sizes()) {
        const Bytes expected = payload(previous, 0, size);
        Bytes sent = payload(rank, 0, size);
        window.put(sent.data(), size, next, 0);
        MPI_Win_flush_local(next, window);
        std::ranges::fill(sent, 0);
        MPI_Win_flush(next, window);
        MPI_Sendrecv(nullptr, 0, MPI_BYTE, next, 0, nullptr, 0, MPI_BYTE, previous, 0, comm,
                     MPI_STATUS_IGNORE);
        MPI_Win_sync(window);
        CHECK(window.holds(expected, 0));
        window.settle();
    }
}

// More operations than a provider's queues hold, to every rank, with one flush at the end.
void flood(MPI_Comm comm)
{
    constexpr int piece = 24;
    constexpr int share = 3000 * piece;
    OpenWindow window(comm, ranks * share);
    const Bytes sent = payload(rank, 0, share);
    for (int offset = 0; offset < share; offset += piece) {
        for (int target = 0; target < ranks; ++target)
            window.put(&sent[offset], piece, target, rank * share + offset);
    }
    window.settle();
    for (int origin = 0; origin < ranks; ++origin)
        CHECK(window.holds(payload(origin, 0, share), origin * share));

    Bytes fetched(share);
    for (int offset = 0; offset < share; offset += piece)
        window.get(&fetched[offset], piece, next, previous * share + offset);
    MPI_Win_flush_local_all(window);
    CHECK(fetched == payload(previous, 0, share));
}

// The target's blocks are as far apart as they are long. The origin's are half as long.
void derived_datatypes(MPI_Comm comm)
{
    constexpr int blocks = 37;
    for (const int block : {8, 200, 20 * KiB}) {
        const int extent = 2 * blocks * block;
        MPI_Datatype here;
        MPI_Datatype there;
        MPI_Type_vector(2 * blocks, block / 8, block / 4, MPI_UINT32_T, &here);
        MPI_Type_vector(blocks, block / 4, block / 2, MPI_UINT32_T, &there);
        MPI_Type_commit(&here);
        MPI_Type_commit(&there);

        const Bytes sent = payload(rank, 0, extent);
        const Bytes sent_to_us = payload(previous, 0, extent);
        Bytes expected_here(extent);
        Bytes expected_there(extent);
        for (int i = 0; i < blocks * block; ++i) {
            const int from = i + i / (block / 2) * (block / 2);
            expected_here[from] = sent[from];
            expected_there[i + i / block * block] = sent_to_us[from];
        }

        OpenWindow window(comm, extent);
        MPI_Put(sent.data(), 1, here, next, window.at(next, 0), 1, there, window);
        window.settle();
        CHECK(window.holds(expected_there, 0));

        Bytes fetched(extent);
        MPI_Get(fetched.data(), 1, here, next, window.at(next, 0), 1, there, window);
        window.settle();
        CHECK(fetched == expected_here);

        MPI_Accumulate(sent.data(), 1, here, next, window.at(next, 0), 1, there, MPI_BXOR, window);
        window.settle();
        CHECK(window.holds(Bytes(extent), 0));

        MPI_Type_free(&here);
        MPI_Type_free(&there);
    }
}

struct Operator {
    const char* name;
    MPI_Op op;
};

// Lets one loop handle every type of number.
struct Number {
    const char* name;
    MPI_Datatype type;
    int size;
    int alignment;
    void (*store)(uint8_t* place, int value);
    bool (*equal)(const uint8_t* left, const uint8_t* right);
};

template <typename T>
Number number(const char* name, MPI_Datatype type)
{
    const auto store = [](uint8_t* place, int value) {
        T& element = *reinterpret_cast<T*>(place) = static_cast<T>(value);
        if constexpr (!std::is_arithmetic_v<T>)
            element.imag(1 - value);
    };
    const auto equal = [](const uint8_t* left, const uint8_t* right) {
        return *reinterpret_cast<const T*>(left) == *reinterpret_cast<const T*>(right);
    };
    return {name, type, sizeof(T), alignof(T), store, equal};
}

// From -2 to 2, so that results are exact and do not depend on the order of the ranks.
Bytes operands(const Number& number, int owner, int count)
{
    const Bytes random = payload(owner, 0, count);
    Bytes bytes(static_cast<size_t>(count) * number.size);
    for (int i = 0; i < count; ++i)
        number.store(&bytes[static_cast<size_t>(i) * number.size], random[i] % 5 - 2);
    return bytes;
}

// Every rank updates the same array on every rank. The array has no more than its type's alignment.
void accumulate_with(OpenWindow& window, const Number& number, Operator how, int count)
{
    const int offset = number.alignment;
    Bytes expected = operands(number, ranks + rank, count);
    std::ranges::copy(expected, window.memory(offset));
    window.settle();
    const Bytes mine = operands(number, rank, count);
    for (int target = 0; target < ranks; ++target) {
        MPI_Accumulate(mine.data(), count, number.type, target, window.at(target, offset), count,
                       number.type, how.op, window);
    }
    window.settle();
    for (int origin = 0; origin < ranks; ++origin) {
        MPI_Reduce_local(operands(number, origin, count).data(), expected.data(), count,
                         number.type, how.op);
    }
    int wrong = 0;
    for (int i = 0; i < length(expected); i += number.size)
        wrong += number.equal(window.memory(offset + i), &expected[i]) ? 0 : 1;
    if (wrong != 0)
        std::fprintf(stderr, "%s on %d of %s: %d wrong\n", how.name, count, number.name, wrong);
    CHECK(wrong == 0);
}

void accumulate(MPI_Comm comm)
{
    constexpr int most = 3000;
    OpenWindow window(comm, (most + 1) * static_cast<int>(sizeof(long double)));
    const auto combine = [&window](std::initializer_list<Number> numbers,
                                   std::initializer_list<Operator> operators) {
        for (const Number& number : numbers) {
            for (const Operator how : operators) {
                accumulate_with(window, number, how, 19);
                if (large || how.op == MPI_SUM)
                    accumulate_with(window, number, how, most);
            }
        }
    };
    combine({NUMBER(int8_t, MPI_INT8_T), NUMBER(int16_t, MPI_INT16_T),
             NUMBER(uint32_t, MPI_UINT32_T), NUMBER(int64_t, MPI_INT64_T)},
            {OPERATOR(MPI_SUM), OPERATOR(MPI_PROD), OPERATOR(MPI_MIN), OPERATOR(MPI_MAX),
             OPERATOR(MPI_BAND), OPERATOR(MPI_BOR), OPERATOR(MPI_BXOR), OPERATOR(MPI_LAND),
             OPERATOR(MPI_LOR), OPERATOR(MPI_LXOR)});
    combine({NUMBER(float, MPI_FLOAT), NUMBER(double, MPI_DOUBLE),
             NUMBER(long double, MPI_LONG_DOUBLE)},
            {OPERATOR(MPI_SUM), OPERATOR(MPI_PROD), OPERATOR(MPI_MIN), OPERATOR(MPI_MAX)});
    combine({NUMBER(std::complex<float>, MPI_C_FLOAT_COMPLEX),
             NUMBER(std::complex<double>, MPI_C_DOUBLE_COMPLEX)},
            {OPERATOR(MPI_SUM), OPERATOR(MPI_PROD)});
}

// With no flush between them, short and long updates must not overtake each other.
void accumulates_keep_their_order(MPI_Comm comm)
{
    for (const int count : {1, 100, 40 * KiB}) {
        OpenWindow window(comm, count * word);
        const auto replace_all = [&](const Words& with, Words& old) {
            MPI_Get_accumulate(with.data(), count, MPI_INT64_T, old.data(), count, MPI_INT64_T,
                               next, window.at(next, 0), count, MPI_INT64_T, MPI_REPLACE, window);
        };
        const auto replace_last = [&](const int64_t& with) {
            MPI_Accumulate(&with, 1, MPI_INT64_T, next, window.at(next, (count - 1) * word), 1,
                           MPI_INT64_T, MPI_REPLACE, window);
        };
        const Words ones(count, 1);
        const Words threes(count, 3);
        const int64_t two = 2;
        const int64_t four = 4;
        Words first(count, -1);
        Words second(count, -1);
        replace_all(ones, first);
        replace_last(two);
        replace_all(threes, second);
        replace_last(four);
        MPI_Win_flush(next, window);

        Words third(count, -1);
        MPI_Get_accumulate(nullptr, 0, MPI_INT64_T, third.data(), count, MPI_INT64_T, next,
                           window.at(next, 0), count, MPI_INT64_T, MPI_NO_OP, window);
        MPI_Win_flush(next, window);
        CHECK(std::ranges::count(first, 0) == count);
        CHECK(std::ranges::count(second, 1) == count - 1 && second.back() == two);
        CHECK(std::ranges::count(third, 3) == count - 1 && third.back() == four);
    }
}

// Between them, the ranks must hold each number from 0 up exactly once.
void check_tickets(MPI_Comm comm, const Words& mine)
{
    const int total = static_cast<int>(mine.size()) * ranks;
    std::vector<int> holders(total);
    for (const int64_t ticket : mine) {
        CHECK(ticket >= 0 && ticket < total);
        ++holders[ticket];
    }
    MPI_Allreduce(MPI_IN_PLACE, holders.data(), total, MPI_INT, MPI_SUM, comm);
    CHECK(std::ranges::count(holders, 1) == total);
}

void get_accumulate(MPI_Comm comm)
{
    constexpr int count = 5;
    OpenWindow window(comm, count * word);
    const Words ones(count, 1);
    std::array<Words, count> tickets;
    for (int round = 0; round < rounds(); ++round) {
        std::array<int64_t, count> old{};
        MPI_Get_accumulate(ones.data(), count, MPI_INT64_T, old.data(), count, MPI_INT64_T, 0,
                           window.at(0, 0), count, MPI_INT64_T, MPI_SUM, window);
        MPI_Win_flush_local(0, window);
        for (int i = 0; i < count; ++i)
            tickets[i].push_back(old[i]);
    }
    window.settle();
    for (const Words& of_one_element : tickets)
        check_tickets(comm, of_one_element);
}

void fetch_and_op(MPI_Comm comm)
{
    OpenWindow window(comm, word);
    for (int target = 0; target < ranks; ++target) {
        Words tickets(rounds());
        for (int64_t& ticket : tickets)
            ticket = window.fetch_and_op(1, MPI_SUM, target, 0);
        check_tickets(comm, tickets);
    }
    CHECK(window.fetch_and_op(-5, MPI_REPLACE, next, 0) == rounds() * ranks);
    CHECK(window.fetch_and_op(0, MPI_NO_OP, next, 0) == -5);
}

void compare_and_swap_as_a_mutex(MPI_Comm comm)
{
    constexpr int mutex = 0;
    constexpr int counter = word;
    const int64_t me = rank + 1;
    OpenWindow window(comm, 2 * word);
    for (int round = 0; round < rounds(); ++round) {
        while (window.compare_and_swap(0, me, 0, mutex) != 0) {
            // On rank 0 the swap may be local, and the holder's release needs rank 0's progress.
            int found = 0;
            MPI_Iprobe(MPI_ANY_SOURCE, 0, comm, &found, MPI_STATUS_IGNORE);
            std::this_thread::yield();
        }
        add_one_unsafely(window, 0, counter);
        CHECK(window.compare_and_swap(me, 0, 0, mutex) == me);
    }
    window.settle();
    CHECK(window.word_at(counter) == (rank == 0 ? rounds() * ranks : 0));
}

// A finished request frees the origin's buffer, or has filled it.
void requests(MPI_Comm comm)
{
    for (const int size : protocol_sizes) {
        OpenWindow window(comm, size);
        const MPI_Aint start = window.at(next, 0);
        const int count = size / word;
        MPI_Request request;

        Bytes buffer = payload(rank, 0, size);
        MPI_Rput(buffer.data(), size, MPI_BYTE, next, start, size, MPI_BYTE, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        std::ranges::fill(buffer, 0);
        MPI_Win_flush(next, window);

        MPI_Rget(buffer.data(), size, MPI_BYTE, next, start, size, MPI_BYTE, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(buffer == payload(rank, 0, size));

        Bytes old(size);
        MPI_Rget_accumulate(buffer.data(), count, MPI_UINT64_T, old.data(), count, MPI_UINT64_T,
                            next, start, count, MPI_UINT64_T, MPI_BXOR, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(old == buffer);

        buffer = payload(rank, 1, size);
        MPI_Raccumulate(buffer.data(), count, MPI_UINT64_T, next, start, count, MPI_UINT64_T,
                        MPI_BXOR, window, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        std::ranges::fill(buffer, 0);
        window.settle();
        CHECK(window.holds(payload(previous, 1, size), 0));
    }
}

// Memory comes and goes during an epoch, beside the memory that stays attached.
void attach_and_detach(MPI_Comm comm)
{
    OpenWindow window(comm, word);
    for (const int size : {8, 300 * KiB, 5 * KiB, 300 * KiB}) {
        Bytes memory(size);
        MPI_Win_attach(window, memory.data(), size);
        MPI_Aint here = 0;
        MPI_Aint there = 0;
        MPI_Get_address(memory.data(), &here);
        MPI_Sendrecv(&here, 1, MPI_AINT, previous, 0, &there, 1, MPI_AINT, next, 0, comm,
                     MPI_STATUS_IGNORE);
        const Bytes sent = payload(rank, 0, size);
        MPI_Put(sent.data(), size, MPI_BYTE, next, there, size, MPI_BYTE, window);
        window.settle();
        CHECK(memory == payload(previous, 0, size));
        MPI_Win_detach(window, memory.data());
    }
}

// Each thread has a part of the next rank's window to itself, and all draw tickets from rank 0.
void threads_share_a_window(MPI_Comm comm)
{
    constexpr int count = 4;
    constexpr int part = 100 * KiB;
    OpenWindow window(comm, word + count * part);
    Words tickets(static_cast<size_t>(count) * rounds());
    const auto work = [&](int thread) {
        for (int round = 0; round < rounds(); ++round) {
            const int size = part >> (round % 3 * 6);
            const Bytes sent = payload(rank, round * count + thread, size);
            Bytes fetched(size);
            window.put(sent.data(), size, next, word + thread * part);
            MPI_Win_flush(next, window);
            window.get(fetched.data(), size, next, word + thread * part);
            MPI_Win_flush(next, window);
            CHECK(fetched == sent);
            tickets[round * count + thread] = window.fetch_and_op(1, MPI_SUM, 0, 0);
        }
    };
    {
        std::array<std::jthread, count> workers;
        for (int thread = 0; thread < count; ++thread)
            workers[thread] = std::jthread(work, thread);
    }
    check_tickets(comm, tickets);
}

void report_traffic()
{
    std::array<int64_t, 2> sums{bytes_moved.exchange(0), atomics_made.exchange(0)};
    MPI_Allreduce(MPI_IN_PLACE, sums.data(), 2, MPI_INT64_T, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        std::printf("%s windows: %" PRId64 " bytes, %" PRId64 " atomics\n", kind.name, sums[0],
                    sums[1]);
}

} // namespace

int main(int argc, char** argv)
{
    start(argc, argv);
    std::vector checks{NAMED(fence),
                       NAMED(post_start_complete_wait),
                       NAMED(exclusive_lock),
                       NAMED(flushes),
                       NAMED(flood),
                       NAMED(derived_datatypes),
                       NAMED(accumulate),
                       NAMED(accumulates_keep_their_order),
                       NAMED(get_accumulate),
                       NAMED(fetch_and_op),
                       NAMED(compare_and_swap_as_a_mutex),
                       NAMED(requests)};
    if (threads)
        checks.push_back(NAMED(threads_share_a_window));

    // Without this promise, MPICH makes no atomic call to any provider.
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "accumulate_ops", "same_op");

    for (const Kind each_kind :
         {Kind{"create", create}, {"allocate", allocate}, {"dynamic", dynamic}}) {
        kind = each_kind;
        for (const Check& each : checks)
            run(each);
        if (kind.expose == dynamic)
            run(NAMED(attach_and_detach));
        report_traffic();
    }
    MPI_Info_free(&hints);
    finish();
}
