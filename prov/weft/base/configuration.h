// The files that settings come from: libfabric.conf, and one that holds a key.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace weft::configuration {

inline constexpr std::string_view setting_prefix = "FI_WEFT_";
// FI_WEFT_KEY starts with this if it names the file that holds the key.
inline constexpr std::string_view key_file_prefix = "file:";

// Quotes arrive when a value has passed through a job file that no shell read.
std::string_view trim(std::string_view text, std::string_view wrapping = " \t\r\n\"'");

std::string lower_case(std::string_view text);

bool is_same_word(std::string_view one, std::string_view other);

// Leaves out the empty items.
std::vector<std::string_view> split_list(std::string_view text,
                                         std::string_view separators = ",; \t\r\n");

// Without the byte order mark that some editors write. Throws an Error that names the file.
std::string contents_of(const std::string& path);

// As in $(openssl rand -hex 16), which would otherwise be a key that everyone knows.
bool is_for_a_shell(std::string_view value);

// A line of libfabric.conf that is meant for weft.
struct Line {
    std::size_t number;
    std::string name; // after the prefix, as it was typed
    std::string value;
    bool is_assignment;
};

// libfabric takes only NAME=VALUE to the letter, and says nothing of other lines. A key that is
// typed with spaces or an `export` must close the endpoint all the same.
std::vector<Line> lines_for_weft(std::string_view text);

} // namespace weft::configuration
