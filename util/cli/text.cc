#include "text.h"

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <numeric>
#include <sstream>
#include <utility>

namespace weft {
namespace {

// The insertions, deletions and replacements that lead from one to the other.
std::size_t edit_distance(std::string_view one, std::string_view other)
{
    std::vector<std::size_t> row(other.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : one) {
        std::size_t diagonal = row[0]++;
        for (std::size_t at = 1; at < row.size(); ++at) {
            const std::size_t best = std::min(
                {row[at] + 1, row[at - 1] + 1, diagonal + (letter == other[at - 1] ? 0 : 1)});
            diagonal = std::exchange(row[at], best);
        }
    }
    return row.back();
}

} // namespace

std::vector<std::string_view> split(std::string_view text, char separator)
{
    std::vector<std::string_view> pieces;
    for (;;) {
        const std::size_t end = text.find(separator);
        pieces.push_back(text.substr(0, end));
        if (end == std::string_view::npos)
            return pieces;
        text.remove_prefix(end + 1);
    }
}

std::string printable(std::string_view text)
{
    constexpr std::string_view hex_digits = "0123456789abcdef";
    std::string shown;
    for (const char character : text) {
        const auto code = static_cast<unsigned char>(character);
        if (code >= ' ' && code <= '~')
            shown += character;
        else
            shown += {'\\', 'x', hex_digits[code / 16], hex_digits[code % 16]};
    }
    return shown;
}

std::string lower_case(std::string_view text)
{
    std::string lower;
    for (const char letter : text)
        lower += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return lower;
}

std::string hex(std::uint64_t number, int least_digits)
{
    std::ostringstream text;
    text << std::hex << std::setfill('0') << std::setw(least_digits) << number;
    return text.str();
}

std::string shell_word(std::string_view text)
{
    const auto is_plain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || std::strchr("/._-+:,=", letter);
    };
    if (std::ranges::all_of(text, is_plain))
        return std::string(text);
    std::string word = "'";
    for (const char letter : text)
        word += letter == '\'' ? R"('\'')" : std::string{letter};
    return word + '\'';
}

std::optional<std::string> nearest_to(std::string_view text,
                                      const std::vector<std::string>& choices)
{
    const std::string typed = lower_case(text);
    const auto distance_to = [&](const std::string& choice) {
        // A word that was cut short, or has something added, is near too.
        const std::string word = lower_case(choice);
        const bool is_part =
            std::min(typed.size(), word.size()) >= 3 &&
            (word.find(typed) != std::string::npos || typed.find(word) != std::string::npos);
        const bool starts_alike = word.size() >= 4 && typed.starts_with(word.substr(0, 4));
        return std::min({edit_distance(typed, word), is_part ? std::size_t{2} : SIZE_MAX,
                         starts_alike ? std::max<std::size_t>(2, typed.size() / 2) : SIZE_MAX});
    };
    const auto nearest = std::ranges::min_element(choices, {}, distance_to);
    if (nearest == choices.end() ||
        distance_to(*nearest) > std::max<std::size_t>(2, typed.size() / 2))
        return std::nullopt;
    return *nearest;
}

std::string contents_of(const std::string& path)
{
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    return text.str();
}

void tell_user(std::string_view line)
{
    std::cerr << program_invocation_short_name + (": " + printable(line)) + '\n';
}

} // namespace weft
