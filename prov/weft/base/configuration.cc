#include "base/configuration.h"

#include <algorithm>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "base/os/fd.h"

namespace weft::configuration {
namespace {

// As in a shell, a comment starts after a blank, and outside quotes.
std::string_view without_comment(std::string_view value)
{
    const std::size_t first = value.find_first_not_of(" \t");
    const bool is_quoted = first < value.size() && (value[first] == '"' || value[first] == '\'');
    const std::size_t from = is_quoted ? value.find(value[first], first + 1) : 0;
    return value.substr(0, std::min(value.find(" #", from), value.find("\t#", from)));
}

} // namespace

std::string_view trim(std::string_view text, std::string_view wrapping)
{
    text.remove_prefix(std::min(text.find_first_not_of(wrapping), text.size()));
    return text.substr(0, text.find_last_not_of(wrapping) + 1);
}

std::string lower_case(std::string_view text)
{
    std::string result{text};
    for (char& letter : result)
        letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
    return result;
}

bool is_same_word(std::string_view one, std::string_view other)
{
    return lower_case(one) == lower_case(other);
}

std::vector<std::string_view> split_list(std::string_view text, std::string_view separators)
{
    std::vector<std::string_view> items;
    while (!text.empty()) {
        const std::size_t end = std::min(text.find_first_of(separators), text.size());
        if (end > 0)
            items.push_back(text.substr(0, end));
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return items;
}

std::string contents_of(const std::string& path)
{
    constexpr std::size_t longest = 1 << 20;
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    const std::string attempt = concat("read ", printable(path));
    const StdioReserved stdio;
    const auto close = [](std::FILE* file) { std::fclose(file); };
    const std::unique_ptr<std::FILE, decltype(close)> file{std::fopen(path.c_str(), "re"), close};
    if (!file)
        throw_errno(attempt);
    std::string text;
    for (int byte = 0; (byte = std::getc(file.get())) != EOF;) {
        if (text.size() == longest)
            throw Error(EFBIG, "cannot ", attempt, " (it is longer than 1 MiB)");
        text += static_cast<char>(byte);
    }
    if (std::ferror(file.get()))
        throw_errno(attempt);
    return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

bool is_for_a_shell(std::string_view value)
{
    return value.starts_with('$') || value.find("$(") < value.size() ||
           value.find("${") < value.size() || value.find('`') < value.size();
}

std::vector<Line> lines_for_weft(std::string_view text)
{
    constexpr std::string_view blanks = " \t";
    std::vector<Line> lines;
    for (std::size_t number = 1; !text.empty(); ++number) {
        const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
        text.remove_prefix(line.size());
        text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<std::size_t>(text.size(), 1));

        const std::size_t equals = line.find('=');
        const std::string_view left = trim(line.substr(0, equals), blanks);
        const std::size_t prefix = lower_case(left).find(lower_case(setting_prefix));
        if (prefix == std::string::npos || left.find_first_of("#;/") < prefix)
            continue;
        const std::string_view lead = trim(left.substr(0, prefix));
        const bool is_assignment = equals < line.size() && (lead.empty() || lead == "export");
        lines.push_back(
            {number, std::string{trim(left.substr(prefix + setting_prefix.size()))},
             std::string{is_assignment ? trim(without_comment(line.substr(equals + 1))) : ""},
             is_assignment});
    }
    return lines;
}

} // namespace weft::configuration
