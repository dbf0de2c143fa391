// Small helpers for text that comes from users and peers.
#pragma once

#include "failure.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// Keeps empty pieces, so that "8,,16" can be refused.
std::vector<std::string_view> split(std::string_view text, char separator);

// Escapes all but visible ASCII, so that the text cannot steer a terminal or forge a line.
std::string printable(std::string_view text);

// This and variable() are inline, so that libweftgroup has them without the rest.
inline std::string_view trimmed(std::string_view text)
{
    constexpr std::string_view spaces = " \t\r\n";
    text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
    return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::string lower_case(std::string_view text);
std::string hex(std::uint64_t number, int least_digits = 1);
// In quotes, if a shell would need them.
std::string shell_word(std::string_view text);

// The choice that the text may be a slip for, whatever their case.
std::optional<std::string> nearest_to(std::string_view text,
                                      const std::vector<std::string>& choices);

// Each is empty if there is no such thing.
inline std::string_view variable(const char* name)
{
    const char* value = std::getenv(name);
    return value ? value : "";
}
std::string contents_of(const std::string& path);

// Writes one line to stderr, under the program's name.
void tell_user(std::string_view line);

// Throws a usage Failure that lists the choices.
template <typename Choices, typename Name = std::identity>
std::size_t index_of(std::string_view text, const Choices& choices, Name name = {})
{
    std::string known;
    for (std::size_t index = 0; index < choices.size(); ++index) {
        const std::string_view candidate = std::invoke(name, choices[index]);
        if (candidate == text)
            return index;
        known += ' ' + std::string(candidate);
    }
    throw Failure(Status::usage, '"' + std::string(text) + "\" is not one of:" + known);
}

} // namespace weft
