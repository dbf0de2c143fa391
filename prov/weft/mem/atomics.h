// Every valid pair of an atomic operation and a datatype, carried out on this process's memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace weft {

// Which of libfabric's three families of calls.
enum class AtomicForm : std::uint8_t { base, fetch, compare };

// Only `cells` has to be aligned.
struct AtomicArrays {
    std::byte* cells;
    const std::byte* operands; // not looked at by a read
    const std::byte* compares; // only for the compare form
    std::byte* results;        // what the cells held, unless this is null
    std::size_t size;          // of each, in bytes
};

struct AtomicOperation {
    // For cells that fit. Each is updated atomically, and the array as a whole is not.
    void (*apply)(const AtomicArrays& arrays);
    std::uint8_t size; // of one element
    std::uint8_t alignment;
    std::uint8_t inputs; // 0 for a read, 1 for operands, 2 for compares as well
    // The bits of an address that must be 0 for a word's atomic instructions. All, for a wider
    // type.
    std::int8_t word_mask;

    bool modifies() const { return inputs > 0; }

    // Whether the memory is an array of cells, and any locks that they need are there.
    bool fits(const void* start, std::size_t bytes) const
    {
        return ((reinterpret_cast<std::intptr_t>(start) & word_mask) | (bytes & (size - 1U))) ==
                   0 ||
               fits_otherwise(start, bytes);
    }
    bool fits_otherwise(const void* start, std::size_t bytes) const noexcept;

    bool has_form(AtomicForm form) const
    {
        return form == AtomicForm::fetch ? inputs < 2
                                         : inputs == (form == AtomicForm::base ? 1 : 2);
    }
};

// By datatype, and then by operation.
extern const std::array<std::array<AtomicOperation, 20>, 18> atomic_table;

// Takes any two numbers as an fi_datatype and an fi_op. Null unless they are a valid pair.
inline const AtomicOperation* find_atomic(unsigned datatype, unsigned op)
{
    if (datatype >= atomic_table.size() || op >= atomic_table.front().size())
        return nullptr;
    const AtomicOperation& atomic = atomic_table[datatype][op];
    return atomic.apply ? &atomic : nullptr;
}

} // namespace weft
