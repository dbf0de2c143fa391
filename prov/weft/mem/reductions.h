// Combining two arrays element by element, for every valid pair of an operation and a datatype.
#pragma once

#include <cstddef>

namespace weft {

// No array needs to be aligned. `out` is `left`, or else overlaps neither. `size` is in bytes.
using Kernel = void (*)(std::byte* out, const std::byte* left, const std::byte* right,
                        std::size_t size);

// In the default floating-point mode, whatever that of the thread which happens to make progress.
void run_kernel(Kernel kernel, std::byte* out, const std::byte* left, const std::byte* right,
                std::size_t size);

// Each gives the same results, but for which NaN a NaN is.
enum class Instructions { portable, avx2 };
Instructions best_instructions();

// Both take any numbers as an fi_datatype and an fi_op, and give 0 or null unless they are valid.
std::size_t size_of_datatype(unsigned datatype);
Kernel find_kernel(unsigned datatype, unsigned op, Instructions instructions = best_instructions());

} // namespace weft
