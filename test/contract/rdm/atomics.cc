// Every atomic operation on every datatype against a reference, and atomics under contention.
#include "support/atomic_reference.h"
#include "support/window.h"

#include <rdma/fi_atomic.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <complex>
#include <csignal>
#include <cstring>
#include <deque>
#include <thread>

namespace weft::test {

namespace {

enum class Form { base, fetch, compare };

struct Atomic {
    const Datatype& type;
    fi_op op;
    Form form;

    bool is_valid() const
    {
        const bool compares = op >= FI_CSWAP && op <= FI_MSWAP;
        return type.takes(op) && compares == (form == Form::compare) &&
               (op != FI_ATOMIC_READ || form == Form::fetch);
    }
};

void for_each_atomic(const std::function<void(const Atomic&)>& body)
{
    for (const Datatype& type : datatypes()) {
        for (unsigned op = 0; op <= diff + 1; ++op) {
            for (const Form form : {Form::base, Form::fetch, Form::compare}) {
                const Note type_note{"datatype", type.code};
                const Note op_note{"op", op};
                const Note form_note{"form", form};
                body({type, static_cast<fi_op>(op), form});
            }
        }
    }
}

// Cuts an array into up to `most` pieces.
std::vector<fi_ioc> cut(Random& random, std::uint8_t* start, std::size_t count, std::size_t size,
                        std::size_t most)
{
    std::vector<fi_ioc> pieces;
    for (std::size_t left = 1 + random.below(most); left > 0; --left) {
        const std::size_t taken = left == 1 ? count : random.below(count + 1);
        pieces.push_back({std::exchange(start, start + taken * size), taken});
        count -= taken;
    }
    return pieces;
}

// The arrays of one operation. The local ones are at odd addresses, which is allowed.
struct Trial {
    Trial(Random& random, const Atomic& atomic, std::size_t count, Op& result)
        : random{random}, atomic{atomic}, count{count}, result{result}
    {
        for (std::size_t at = 0; at < size(); at += atomic.type.size) {
            atomic.type.draw(random, &before[at]);
            for (std::uint8_t* input : {operands() + at, compares() + at}) {
                if (random.below(4) == 0)
                    std::memcpy(input, &before[at], atomic.type.size);
                else
                    atomic.type.draw(random, input);
            }
        }
    }

    std::size_t size() const { return count * atomic.type.size; }
    std::uint8_t* operands() { return &inputs[1]; }
    std::uint8_t* compares() { return &inputs[1 + size()]; }

    std::vector<fi_ioc> pieces(std::uint8_t* start, std::size_t most = iov_limit) const
    {
        return cut(random, start, count, atomic.type.size, most);
    }

    ssize_t call_plainly(fid_ep* ep, Place to)
    {
        const fi_datatype type = atomic.type.code;
        const void* given = atomic.op == FI_ATOMIC_READ ? nullptr : operands();
        if (atomic.form == Form::base)
            return fi_atomic(ep, given, count, nullptr, to.peer, to.address, to.key, type,
                             atomic.op, &result);
        if (atomic.form == Form::fetch) {
            return fi_fetch_atomic(ep, given, count, nullptr, result.data() + 1, nullptr, to.peer,
                                   to.address, to.key, type, atomic.op, &result);
        }
        return fi_compare_atomic(ep, given, count, nullptr, compares(), nullptr, result.data() + 1,
                                 nullptr, to.peer, to.address, to.key, type, atomic.op, &result);
    }

    ssize_t call_with_lists(fid_ep* ep, Place to)
    {
        const fi_datatype type = atomic.type.code;
        const auto given = pieces(operands());
        const auto compared = pieces(compares());
        auto fetched = pieces(result.data() + 1);
        if (atomic.form == Form::base) {
            return fi_atomicv(ep, given.data(), nullptr, given.size(), to.peer, to.address, to.key,
                              type, atomic.op, &result);
        }
        if (atomic.form == Form::fetch) {
            return fi_fetch_atomicv(ep, given.data(), nullptr, given.size(), fetched.data(),
                                    nullptr, fetched.size(), to.peer, to.address, to.key, type,
                                    atomic.op, &result);
        }
        return fi_compare_atomicv(ep, given.data(), nullptr, given.size(), compared.data(), nullptr,
                                  compared.size(), fetched.data(), nullptr, fetched.size(), to.peer,
                                  to.address, to.key, type, atomic.op, &result);
    }

    ssize_t call_with_msg(fid_ep* ep, Place to)
    {
        const auto given = pieces(operands());
        const auto compared = pieces(compares());
        auto fetched = pieces(result.data() + 1);
        std::vector<fi_rma_ioc> ranges;
        for (const fi_ioc& piece : pieces(operands(), rma_iov_limit)) {
            ranges.push_back({to.address, piece.count, to.key});
            to.address += piece.count * atomic.type.size;
        }
        const fi_msg_atomic msg{
            given.data(),  nullptr,          given.size(), to.peer, ranges.data(),
            ranges.size(), atomic.type.code, atomic.op,    &result, 0};
        if (atomic.form == Form::base)
            return fi_atomicmsg(ep, &msg, 0);
        if (atomic.form == Form::fetch)
            return fi_fetch_atomicmsg(ep, &msg, fetched.data(), nullptr, fetched.size(), 0);
        return fi_compare_atomicmsg(ep, &msg, compared.data(), nullptr, compared.size(),
                                    fetched.data(), nullptr, fetched.size(), 0);
    }

    ssize_t call(fid_ep* ep, Place to)
    {
        constexpr std::array calls{&Trial::call_plainly, &Trial::call_with_lists,
                                   &Trial::call_with_msg};
        return (this->*calls[random.below(calls.size())])(ep, to);
    }

    void check(ByteView cells)
    {
        const bool fetches = atomic.form != Form::base;
        CHECK_EQ(succeeds(result).flags, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE));
        check_same(ByteView{result.buffer}.subspan(1), fetches ? before : blank(size()));
        Bytes expected = before;
        for (std::size_t at = 0; at < size(); at += atomic.type.size) {
            atomic.type.apply(atomic.op, &expected[at], operands() + at, compares() + at);
            if (!atomic.type.is_same(&cells[at], &expected[at]))
                fail("cell " + std::to_string(at / atomic.type.size) + " is wrong");
        }
    }

    Random& random;
    Atomic atomic;
    std::size_t count;
    Op& result;
    Bytes before = Bytes(size());
    Bytes inputs = Bytes(1 + 2 * size());
};

template <class T>
T as(const Op& op)
{
    T value;
    std::memcpy(&value, op.buffer.data(), sizeof value);
    return value;
}

// A page of a file that this process maps at an address of its own choice, and adds to through
// weft.
class SharedCells {
public:
    struct Kind {
        fi_datatype type;
        std::size_t offset;
    };
    // No instruction covers any of these.
    static constexpr Kind float_complex{FI_FLOAT_COMPLEX, 1024 + 4};
    static constexpr Kind double_complex{FI_DOUBLE_COMPLEX, 2048 + 8};
    static constexpr Kind long_double_complex{FI_LONG_DOUBLE_COMPLEX, 3072};
    static constexpr std::size_t count = 8;
    static constexpr std::size_t size = 4 * KiB;

    SharedCells(const Descriptor& file, std::size_t shift)
    {
        const auto page = static_cast<std::size_t>(getpagesize());
        CHECK_NE(mmap(nullptr, (1 + shift) * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
                 MAP_FAILED);
        memory_ = {mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0), size};
        CHECK_NE(memory_.iov_base, MAP_FAILED);
        region_ = open_region(pair_.b.domain(), {&memory_, 1});
    }

    template <class Real>
    const Op& add_ones(Kind kind)
    {
        std::array<std::complex<Real>, count> ones;
        ones.fill({1, 1});
        Op& op = pair_.a.incoming(sizeof ones);
        std::memcpy(op.data(), ones.data(), sizeof ones);
        post([&] {
            return fi_atomic(pair_.a.ep(), op.data(), count, nullptr, B, kind.offset,
                             fi_mr_key(region_.get()), kind.type, FI_SUM, &op);
        });
        return op;
    }

    void add_to_all(std::size_t times)
    {
        for (; times > 0; --times, pair_.a.forget_done()) {
            for (const Op* op : {&add_ones<float>(float_complex), &add_ones<double>(double_complex),
                                 &add_ones<long double>(long_double_complex)})
                succeeds(*op);
        }
    }

    void check_all_are(std::size_t sum) const
    {
        check_are<float>(float_complex, sum);
        check_are<double>(double_complex, sum);
        check_are<long double>(long_double_complex, sum);
    }

    // Whoever touches the cells from now on is killed in the midst of it.
    void make_deadly() const
    {
        std::signal(SIGSEGV, [](int) { raise(SIGKILL); });
        CHECK_EQ(mprotect(memory_.iov_base, size, PROT_NONE), 0);
    }

private:
    template <class Real>
    void check_are(Kind kind, std::size_t sum) const
    {
        std::array<Real, 2 * count> parts;
        std::memcpy(parts.data(), static_cast<char*>(memory_.iov_base) + kind.offset, sizeof parts);
        for (const Real part : parts)
            CHECK_EQ(static_cast<std::size_t>(part), sum);
    }

    Pair pair_{{.caps = one_sided_caps}};
    iovec memory_{};
    Owned<fid_mr> region_;
};

int open_cells()
{
    const int file = memfd_create("cells", MFD_CLOEXEC);
    CHECK_EQ(ftruncate(file, SharedCells::size), 0);
    return file;
}

// How many of the System V segments that exist were made by that process.
std::size_t segments_made_by(pid_t maker)
{
    shm_info usage{};
    std::size_t count = 0;
    for (int index = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&usage)); index >= 0;
         --index) {
        shmid_ds segment{};
        const bool exists = shmctl(index, SHM_STAT, &segment) >= 0;
        count += exists && segment.shm_cpid == maker && !(segment.shm_perm.mode & SHM_DEST) ? 1 : 0;
    }
    return count;
}

} // namespace

TEST_PAIR(every_atomic_on_every_datatype_does_what_the_reference_does, .caps = one_sided_caps)
{
    const Window window{b, B, snapshot_max + 64};
    unsigned valid_count = 0;
    for (std::uint64_t seed = 0; seed < (soaking() ? 100 : 4); ++seed) {
        const Note note{"seed", seed};
        Random random{soak_seed() + seed};
        for_each_atomic([&](const Atomic& atomic) {
            const std::size_t most = snapshot_max / atomic.type.size;
            const std::size_t count =
                random.below(50) == 0 ? most : 1 + random.below(seed % 2 ? 2 : 100);
            Trial trial{random, atomic, count, a.incoming(1 + count * atomic.type.size)};
            // Only as aligned as C requires, which for a complex number is half of its size.
            const std::size_t offset = atomic.type.alignment * random.below(4);
            if (!atomic.is_valid())
                return CHECK_EQ(trial.call(a.ep(), window.at(offset)), -FI_EOPNOTSUPP);

            const std::span cells = window.bytes().subspan(offset, trial.size());
            std::copy(trial.before.begin(), trial.before.end(), cells.begin());
            CHECK_EQ(trial.call(a.ep(), window.at(offset)), 0);
            trial.check(cells);
            std::copy_n(blank(cells.size()).begin(), cells.size(), cells.begin());
            check_blank(window.bytes().first(offset + trial.size() + 16));
            valid_count += seed == 0 ? 1 : 0;
        });
    }
    // Of base, fetch and compare forms: 10 integer types, 5 real ones and 3 complex ones.
    CHECK_EQ(valid_count, 10 * (12 + 13 + 7) + 5 * (9 + 10 + 6) + 3 * (7 + 8 + 2));
    window.check_guards();
}

TEST_PAIR(the_valid_calls_and_the_query_tell_what_works, .caps = one_sided_caps)
{
    fid_domain* domain = a.domain().domain.get();
    const Window window{b, B, 2 * snapshot_max};
    Random random{0};
    for_each_atomic([&](const Atomic& atomic) {
        constexpr std::array calls{fi_atomicvalid, fi_fetch_atomicvalid, fi_compare_atomicvalid};
        constexpr std::array flags{0ULL, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC};
        const auto form = static_cast<std::size_t>(atomic.form);
        const int verdict = atomic.is_valid() ? 0 : -FI_EOPNOTSUPP;
        std::size_t most = 0;
        fi_atomic_attr attr{};
        CHECK_EQ(calls[form](a.ep(), atomic.type.code, atomic.op, &most), verdict);
        CHECK_EQ(fi_query_atomic(domain, atomic.type.code, atomic.op, &attr, flags[form]), verdict);
        if (!atomic.is_valid())
            return;
        CHECK_EQ(attr.size, atomic.type.size);
        CHECK_EQ(attr.count, most);
        CHECK_EQ(most, snapshot_max / attr.size);
        if (atomic.op == FI_ATOMIC_WRITE || atomic.op == FI_CSWAP) {
            Trial too_long{random, atomic, most + 1, a.incoming(2 * snapshot_max)};
            CHECK_EQ(too_long.call_plainly(a.ep(), window.at()), -FI_EMSGSIZE);
            CHECK_EQ(too_long.call_with_lists(a.ep(), window.at()), -FI_EMSGSIZE);
        }
    });

    fi_atomic_attr attr{};
    for (const unsigned unknown : {18U, 19U, 20U, 256U}) // The first two are 8-bit floats.
        CHECK_EQ(fi_query_atomic(domain, static_cast<fi_datatype>(unknown), FI_SUM, &attr, 0),
                 -FI_EOPNOTSUPP);
    CHECK_EQ(fi_query_atomic(domain, FI_INT8, FI_NOOP, &attr, 0), -FI_EOPNOTSUPP);
    CHECK_EQ(fi_query_atomic(domain, FI_INT8, FI_SUM, &attr, FI_TAGGED), -FI_EOPNOTSUPP);
    CHECK_EQ(fi_query_atomic(domain, FI_INT8, FI_SUM, &attr, FI_FETCH_ATOMIC | FI_COMPARE_ATOMIC),
             -FI_EBADFLAGS);
}

TEST_PAIR(each_range_of_an_atomic_may_hold_as_many_cells_as_the_valid_calls_say,
          .caps = one_sided_caps)
{
    constexpr std::size_t size = rma_iov_limit * snapshot_max;
    const Window window{b, B, size};
    window.fill(0);
    std::vector<fi_rma_ioc> ranges;
    for (std::size_t offset = 0; offset < size; offset += snapshot_max)
        ranges.push_back({offset, snapshot_max, window.at().key});

    std::vector<const Op*> results;
    for (std::uint64_t seed = 1; seed <= 200; ++seed) {
        Op& op = a.incoming(size);
        const fi_ioc operands{a.outgoing(size, seed).data(), size};
        fi_ioc result{op.data(), size};
        const fi_msg_atomic msg{&operands, nullptr,         1,   B, ranges.data(), ranges.size(),
                                FI_UINT8,  FI_ATOMIC_WRITE, &op, 0};
        post([&] { return fi_fetch_atomicmsg(a.ep(), &msg, &result, nullptr, 1, 0); });
        results.push_back(&op);
    }
    for (std::uint64_t seed = 0; seed < results.size(); ++seed) {
        succeeds(*results[seed]);
        check_pattern(results[seed]->buffer, seed);
    }
}

TEST_PAIR(an_atomic_can_be_injected_and_can_carry_data, .caps = one_sided_caps)
{
    const Window window{b, B, inject_size};
    const Place place = window.at();
    Op& injected = a.outgoing(inject_size);
    CHECK_EQ(fi_inject_atomic(a.ep(), injected.data(), inject_size, B, 0, place.key, FI_UINT8,
                              FI_ATOMIC_WRITE),
             0);
    injected.scribble();

    b.expect_unowned();
    Op& op = a.incoming(0);
    std::uint8_t all_bits = 0xff;
    const fi_ioc operand{&all_bits, 1};
    const fi_rma_ioc range{0, 1, place.key};
    const fi_msg_atomic msg{&operand, nullptr, 1, B, &range, 1, FI_UINT8, FI_BAND, &op, 42};
    CHECK_EQ(fi_atomicmsg(a.ep(), &msg, FI_REMOTE_CQ_DATA), 0);
    const Completion entry = b.next_unowned();
    CHECK_EQ(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    CHECK_EQ(entry.data, 42);
    check_pattern(window.bytes(), injected.seed);
    succeeds(op);
}

// Each initiator reaches the target through an endpoint of its own, which has its own thread. The
// local thread adds for as long as they do, with the processor's and libatomic's own operations.
TEST_ON_EACH_LINK(four_processes_and_a_local_thread_that_add_to_one_cell_lose_nothing)
{
    skip_on_device("a thread cannot add to a cell on a device");
    struct Cells {
        std::atomic<std::uint64_t> word;
        std::atomic<double> real;
        std::atomic<__uint128_t> wide;
        std::atomic<std::complex<double>> complex;
    };
    const std::uint64_t each = soaking() ? 200'000 : 10'000;
    std::deque<Process> initiators;
    for (unsigned i = 0; i < 4; ++i) {
        initiators.emplace_back([&](const Channel& parent) {
            Endpoint endpoint{{.caps = one_sided_caps}};
            const Place start = learn_window(connect(endpoint, parent), parent);
            const auto add_one = [&](auto one, std::size_t offset, fi_datatype type) {
                post([&] {
                    return fi_inject_atomic(endpoint.ep(), &one, 1, start.peer, offset, start.key,
                                            type, FI_SUM);
                });
            };
            std::uint64_t least = 0;
            for (std::uint64_t done = 1; done <= each; ++done) {
                add_one(1.0, offsetof(Cells, real), FI_DOUBLE);
                add_one(__uint128_t{1} << 64 | 1, offsetof(Cells, wide), FI_UINT128);
                add_one(std::complex{1.0, 1.0}, offsetof(Cells, complex), FI_DOUBLE_COMPLEX);
                if (done % 1000 != 0) {
                    add_one(std::uint64_t{1}, offsetof(Cells, word), FI_UINT64);
                    continue;
                }
                const Op& fetched = fetch_add(endpoint, start);
                succeeds(fetched);
                CHECK_GE(as<std::uint64_t>(fetched), least + 999);
                least = as<std::uint64_t>(fetched) + 1;
            }
            parent.signal();
            parent.await();
        });
    }

    const auto domain = std::make_shared<const Domain>(
        Options{.caps = one_sided_caps, .threading = FI_THREAD_COMPLETION});
    std::array<Endpoint, 2> endpoints{Endpoint{domain}, Endpoint{domain}};
    const Window window{endpoints[0], 0, sizeof(Cells)};
    Cells& cells = *new (window.bytes().data()) Cells{};
    for (std::size_t i = 0; i < initiators.size(); ++i)
        connect(endpoints[i % 2], initiators[i]);

    std::uint64_t added_locally = 0;
    endpoints[1].detach();
    std::jthread local{[&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); ++added_locally) {
            cells.word += 1;
            cells.real += 1;
            for (auto old = cells.wide.load();
                 !cells.wide.compare_exchange_weak(old, old + (__uint128_t{1} << 64 | 1));) {
            }
            for (auto old = cells.complex.load();
                 !cells.complex.compare_exchange_weak(old, old + std::complex{1.0, 1.0});) {
            }
            if (added_locally % 64 == 0)
                endpoints[1].poll();
        }
    }};
    for (const Process& initiator : initiators)
        announce(window.at(), initiator);
    for (const Process& initiator : initiators)
        initiator.await();
    local.request_stop();
    local.join();

    const std::uint64_t total = 4 * each + added_locally;
    const auto real_total = static_cast<double>(total);
    CHECK_GT(added_locally, 0);
    CHECK_EQ(cells.word.load(), total);
    CHECK_EQ(cells.real.load(), real_total);
    CHECK(cells.wide.load() == (__uint128_t{total} << 64 | total));
    CHECK(cells.complex.load() == std::complex{real_total, real_total});
    for (Process& initiator : initiators) {
        initiator.signal();
        initiator.join();
    }
}

TEST(targets_that_share_memory_lose_no_update_of_a_complex_number)
{
    const Descriptor file{open_cells()};
    const std::size_t each = soaking() ? 200'000 : 20'000;
    std::deque<Process> targets;
    for (std::size_t i = 0; i < 3; ++i) {
        targets.emplace_back([&](const Channel& parent) {
            SharedCells cells{file, i};
            parent.signal();
            parent.await();
            cells.add_to_all(each);
        });
    }
    for (const Process& target : targets)
        target.await();
    for (const Process& target : targets)
        target.signal();
    for (Process& target : targets)
        target.join();
    SharedCells{file, 0}.check_all_are(targets.size() * each);
}

TEST(a_target_that_is_killed_within_an_atomic_holds_up_no_other_and_leaves_nothing)
{
    void* robust_list = nullptr;
    if (std::size_t size = 0; syscall(SYS_get_robust_list, 0, &robust_list, &size) != 0)
        skip("needs robust futexes, which qemu-user lacks");
    const Descriptor file{open_cells()};
    Process victim{[&](const Channel& parent) {
        SharedCells cells{file, 1};
        cells.add_to_all(1);
        parent.signal();
        parent.await();
        cells.make_deadly();
        cells.add_ones<long double>(SharedCells::long_double_complex);
        poll_forever();
    }};
    victim.await();
    SharedCells cells{file, 0};
    cells.add_to_all(1);
    victim.signal();
    wait_until([&] { return victim.has_ended(); });
    cells.add_to_all(1);
    cells.check_all_are(3);
    CHECK_EQ(segments_made_by(victim.pid()), 0);
}

TEST(an_atomic_that_needs_a_lock_is_refused_where_none_can_be_shared)
{
    const Descriptor file{open_cells()};
    deny_system_call(SYS_shmctl);
    SharedCells cells{file, 0};
    const std::string said = stderr_of(
        [&] { fails_with(FI_EINVAL, cells.add_ones<double>(SharedCells::double_complex)); });
    CHECK_CONTAINS(said, "System V");
    cells.check_all_are(0);
}

} // namespace weft::test
