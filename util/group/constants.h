// What weft_group(3) lists under LIMITS.
#pragma once

#include <cstddef>

namespace weft::runtime {

inline constexpr int most_ranks = 1 << 22;
inline constexpr std::size_t highest_max_bytes = std::size_t{1} << 40;
inline constexpr std::size_t longest_print = 60'000;
inline constexpr std::size_t longest_tensor_name = 1024;
inline constexpr std::size_t most_pending_tensors = 65'536;
inline constexpr std::size_t most_cached_tensors = 8192;

// Covers every message between ranks. Ranks with different ones refuse to form a group.
inline constexpr unsigned protocol_version = 5;

} // namespace weft::runtime
