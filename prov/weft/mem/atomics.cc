#include "mem/atomics.h"

#include <algorithm>
#include <optional>

#include "base/bytes.h"
#include "mem/host_locks.h"
#include "mem/operators.h"

// libatomic's calls for any size and address, which the compiler's built-ins of the same names
// hide. They use the processor's instructions where those fit, and otherwise the locks that the
// application's own C11 and C++ atomics use. Other processes know nothing of those, so there a
// HostLock is held as well.
extern "C" {
void load_any(std::size_t size, void* cell, void* value, int order) __asm__("__atomic_load");
bool replace_any(std::size_t size, void* cell, void* expected, void* desired, int order,
                 int failure_order) __asm__("__atomic_compare_exchange");
}

namespace weft {
namespace {

constexpr int order = __ATOMIC_SEQ_CST;

// ---- Cells, as plain bits

// Whether the processor's own instructions update a cell, so that all processes agree on it.
bool is_lock_free(const void* cell, std::size_t size)
{
    const auto address = reinterpret_cast<std::uintptr_t>(cell);
#ifdef __x86_64__
    // A word needs no alignment within 16 bytes. Every processor with SSE 4.2 has cmpxchg16b.
    return address % 16 + size <= 16 && (size < 16 || __builtin_cpu_supports("sse4.2"));
#else
    return size <= 8 && address % size == 0; // For 16 bytes, some versions of libatomic lock.
#endif
}

template <class Word>
struct WordCell {
    using Bits = Word;

    static Bits read(std::byte* cell)
    {
        return __atomic_load_n(reinterpret_cast<Word*>(cell), order);
    }

    static bool replace(std::byte* cell, Bits& expected, Bits desired)
    {
        return __atomic_compare_exchange_n(reinterpret_cast<Word*>(cell), &expected, desired, true,
                                           order, order);
    }
};

template <std::size_t size>
struct WideCell {
    using Bits = std::array<std::byte, size>;

    // For a float complex. libatomic would write all 16 bytes around it, even to read it.
    static bool acts_as_word(const std::byte* cell) { return is_lock_free(cell, size); }

    static Bits read(std::byte* cell)
    {
        Bits bits;
        if constexpr (size == 8) {
            if (acts_as_word(cell))
                return std::bit_cast<Bits>(WordCell<std::uint64_t>::read(cell));
        }
#ifdef __x86_64__
        // libatomic may read 16 bytes by writing them, which read-only memory does not survive.
        // Intel and AMD both promise that a processor with AVX makes this load atomically.
        if constexpr (size == 16) {
            if (reinterpret_cast<std::uintptr_t>(cell) % size == 0 &&
                __builtin_cpu_supports("avx")) {
                long long vector __attribute__((vector_size(16)));
                asm volatile("movdqa (%1), %0" : "=x"(vector) : "r"(cell) : "memory");
                return std::bit_cast<Bits>(vector);
            }
        }
#endif
        load_any(size, cell, &bits, order);
        return bits;
    }

    static bool replace(std::byte* cell, Bits& expected, Bits desired)
    {
        if constexpr (size == 8) {
            if (acts_as_word(cell)) {
                auto word = std::bit_cast<std::uint64_t>(expected);
                const bool is_replaced = WordCell<std::uint64_t>::replace(
                    cell, word, std::bit_cast<std::uint64_t>(desired));
                expected = std::bit_cast<Bits>(word);
                return is_replaced;
            }
        }
        return replace_any(size, cell, &expected, &desired, order, order);
    }
};

template <class T>
constexpr bool is_word = sizeof(T) <= 8 && Real<T>;

template <class T>
struct Cell : WideCell<sizeof(T)> {};

template <class T>
requires is_word<T>
struct Cell<T> : WordCell<Unsigned<T>> {
};

template <class T>
using Bits = typename Cell<T>::Bits;

template <class T>
T value_of(const Bits<T>& bits)
{
    return std::bit_cast<T>(bits);
}

// ---- What each operation makes of a cell

template <class Operator>
struct Combine {
    static constexpr int inputs = 1;
    template <class T>
    static constexpr bool takes = std::invocable<Operator, T, T>;

    template <class T>
    static Bits<T> next(Bits<T> cell, Bits<T> operand, Bits<T>)
    {
        assign(&cell, Operator{}(value_of<T>(cell), value_of<T>(operand)));
        return cell;
    }
};

template <int input_count>
struct Move {
    static constexpr int inputs = input_count;
    template <class T>
    static constexpr bool takes = true;

    template <class T>
    static Bits<T> next(Bits<T> cell, Bits<T> operand, Bits<T>)
    {
        return inputs > 0 ? operand : cell;
    }
};
using Read = Move<0>;
using Write = Move<1>;

// Values are compared, not bits: 0.0 equals -0.0, and a NaN equals nothing.
template <class Holds>
struct SwapIf {
    static constexpr int inputs = 2;
    template <class T>
    static constexpr bool takes = std::invocable<Holds, T, T>;

    template <class T>
    static Bits<T> next(Bits<T> cell, Bits<T> operand, Bits<T> compare)
    {
        return Holds{}(value_of<T>(compare), value_of<T>(cell)) ? operand : cell;
    }
};

struct MaskedSwap {
    static constexpr int inputs = 2;
    template <class T>
    static constexpr bool takes = Integer<T>;

    template <class T>
    static Bits<T> next(Bits<T> cell, Bits<T> operand, Bits<T> compare)
    {
        const T mask = value_of<T>(compare);
        assign(&cell, static_cast<T>((value_of<T>(operand) & mask) | (value_of<T>(cell) & ~mask)));
        return cell;
    }
};

// In the order of enum fi_op. The last, FI_DIFF, came with libfabric 2.
using Operations =
    std::tuple<Combine<operators::Min>, Combine<operators::Max>, Combine<operators::Sum>,
               Combine<operators::Product>, Combine<operators::LogicalOr>,
               Combine<operators::LogicalAnd>, Combine<operators::BitwiseOr>,
               Combine<operators::BitwiseAnd>, Combine<operators::LogicalXor>,
               Combine<operators::BitwiseXor>, Read, Write, SwapIf<std::equal_to<>>,
               SwapIf<std::not_equal_to<>>, SwapIf<std::less_equal<>>, SwapIf<std::less<>>,
               SwapIf<std::greater_equal<>>, SwapIf<std::greater<>>, MaskedSwap,
               Combine<operators::Difference>>;

// ---- The table

// Returns what the cell held.
template <class Operation, class T>
Bits<T> update(std::byte* cell, Bits<T> operand, Bits<T> compare)
{
    // The commonest of all is one instruction, which contention cannot force to retry.
    if constexpr (std::same_as<Operation, Combine<operators::Sum>> && Integer<T> && is_word<T>) {
        return __atomic_fetch_add(reinterpret_cast<Bits<T>*>(cell), operand, order);
    } else {
        std::optional<HostLock> lock;
        if (!is_word<T> && !is_lock_free(cell, sizeof(T)))
            lock.emplace(cell);
        for (Bits<T> held = Cell<T>::read(cell);;) {
            const Bits<T> next = Operation::template next<T>(held, operand, compare);
            if (next == held || Cell<T>::replace(cell, held, next))
                return held;
        }
    }
}

template <class Operation, class T>
void apply(const AtomicArrays& arrays)
{
    for (std::size_t at = 0; at < arrays.size; at += sizeof(T)) {
        const auto operand =
            Operation::inputs > 0 ? load<Bits<T>>(arrays.operands + at) : Bits<T>{};
        const auto compare =
            Operation::inputs > 1 ? load<Bits<T>>(arrays.compares + at) : Bits<T>{};
        const Bits<T> held = update<Operation, T>(arrays.cells + at, operand, compare);
        if (arrays.results)
            std::memcpy(arrays.results + at, &held, sizeof held);
    }
}

// Only an operation that puts values in order, and so refuses complex ones, can tell a signed
// integer from an unsigned one. The others need no code of their own for it.
template <class Operation>
constexpr bool depends_on_sign =
    Operation::template takes<float> && !Operation::template takes<std::complex<float>>;

template <class Operation, class T>
constexpr AtomicOperation entry()
{
    constexpr std::int8_t word_mask = sizeof(T) <= 8 ? int{sizeof(T) - 1} : -1;
    if constexpr (!Operation::template takes<T>)
        return {};
    else if constexpr (Integer<T> && !depends_on_sign<Operation>)
        return {apply<Operation, Unsigned<T>>, sizeof(T), alignof(T), Operation::inputs, word_mask};
    else
        return {apply<Operation, T>, sizeof(T), alignof(T), Operation::inputs, word_mask};
}

template <class T, class... Operation>
constexpr auto row(std::tuple<Operation...>)
{
    return std::array{entry<Operation, T>()...};
}

template <class... T>
constexpr auto rows(std::tuple<T...>)
{
    return std::array{row<T>(Operations{})...};
}

} // namespace

bool AtomicOperation::fits_otherwise(const void* start, std::size_t bytes) const noexcept
{
    if (reinterpret_cast<std::uintptr_t>(start) % alignment != 0 || bytes % size != 0)
        return false;
    // The first two cells show every way in which the others can lie.
    for (std::size_t at = 0; at < std::min(bytes, std::size_t{2} * size); at += size) {
        if (!is_lock_free(static_cast<const std::byte*>(start) + at, size))
            return HostLock::try_prepare();
    }
    return true;
}

constinit const decltype(atomic_table) atomic_table = rows(Datatypes{});

} // namespace weft
