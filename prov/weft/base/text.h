// Building messages for people.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/os/clock.h"

namespace weft {

inline void append_to(std::string& text, std::string_view part)
{
    text += part;
}

template <std::integral Number>
void append_to(std::string& text, Number number)
{
    text += std::to_string(number);
}

void append_to(std::string& text, Duration duration);

template <class... Parts>
std::string concat(const Parts&... parts)
{
    std::string text;
    (append_to(text, parts), ...);
    return text;
}

// Adds an item to a list such as "a, b".
void append_item(std::string& list, std::string_view item, std::string_view separator = ", ");

// Sixteen digits.
std::string hex(std::uint64_t number);

// Text from outside, made safe for one line of a log: escaped, and cut if it is long.
std::string printable(std::string_view text);

std::string describe_errno(int error);

// Copies as much as fits, always with a terminator. Returns the bytes written.
std::size_t copy_text(std::string_view text, char* buffer, std::size_t size);

} // namespace weft
