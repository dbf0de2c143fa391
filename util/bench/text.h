// Small helpers for text that comes from users and peers.
#pragma once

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

} // namespace weft::bench
