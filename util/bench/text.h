// Small helpers for text that comes from users and peers.
#pragma once

#include "failure.h"

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::bench {

// Keeps empty pieces, so that "8,,16" can be refused.
std::vector<std::string_view> split(std::string_view text, char separator);

// Escapes all but visible ASCII, so that the text cannot steer a terminal or forge a line.
std::string printable(std::string_view text);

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

} // namespace weft::bench
