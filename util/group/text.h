// Building messages for people.
#pragma once

#include <weft/group/element.h>
#include <weft/group/view.h>

#include <chrono>
#include <string_view>

namespace weft::runtime {

inline void append_to(std::string& text, std::string_view part)
{
    text += part;
}

template <std::integral Integer>
void append_to(std::string& text, Integer number)
{
    text += std::to_string(number);
}

void append_to(std::string& text, std::chrono::milliseconds duration);
void append_to(std::string& text, DataType type);
void append_to(std::string& text, Op op);

template <class... Parts>
std::string concat(const Parts&... parts)
{
    std::string text;
    (append_to(text, parts), ...);
    return text;
}

// Such as "rank 2" or "ranks 0 to 5, 7 and 9", from ascending ranks. A long list is cut.
std::string list_ranks(std::span<const int> ranks);
std::string list_indices(const Indices& indices);

// Text from a user or a peer, made safe for a log: control characters are escaped.
std::string printable(std::string_view text);
// The same in quotes, and cut if it is long.
std::string in_quotes(std::string_view text);

} // namespace weft::runtime
