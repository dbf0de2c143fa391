// Each data call is compiled twice. The short path is tried first: it handles the common case with
// no function call, which spares it a stack frame, and gives up on anything else before it has
// changed a thing. The full path then starts afresh.
#pragma once

#include "api/entry.h"

namespace weft {

// The third is the full path of a call that may be given device memory.
enum class Path { short_path, full_path, described_path };

// What the short path returns when it gives up. Any other failure also leads to the full path.
inline constexpr ssize_t use_full_path = 1;

template <auto short_path, auto full_path>
struct ShortOrFull;

template <class... Arguments, ssize_t (*short_path)(Arguments...), auto full_path>
struct ShortOrFull<short_path, full_path> {
    [[gnu::flatten]] static ssize_t call(Arguments... arguments) noexcept
    {
        return short_path(arguments...) == 0 ? 0 : call_full(arguments...);
    }

    [[gnu::noinline]] static ssize_t call_full(Arguments... arguments) noexcept
    {
        return fast_entry<full_path>(arguments...);
    }
};

template <auto short_path, auto full_path>
inline constexpr auto short_or_full = ShortOrFull<short_path, full_path>::call;

template <auto full_path>
inline constexpr auto short_or_full<full_path, full_path> =
    ShortOrFull<full_path, full_path>::call_full;

} // namespace weft
