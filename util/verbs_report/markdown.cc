#include "markdown.h"

#include "cli/text.h"

namespace weft::verbs_report {
namespace {

// Whoever knows an endpoint's name can connect to it.
std::string without_names(std::string text)
{
    constexpr std::string_view scheme = "weft://";
    for (std::size_t at = 0; (at = text.find(scheme, at)) != std::string::npos;) {
        at += scheme.size();
        text.replace(at, text.find_first_of(" )", at) - at, "...");
    }
    return text;
}

} // namespace

std::string plain(std::string_view text)
{
    std::string shown;
    for (const char letter : without_names(printable(text))) {
        if (std::strchr("\\|`*<[", letter))
            shown += '\\';
        shown += letter;
    }
    return shown;
}

std::string table_head(const Words& titles)
{
    return '\n' + table_row(titles) + table_row(Words(titles.size(), "---"));
}

std::string table_row(const Words& cells)
{
    std::string row = "|";
    for (const std::string& cell : cells)
        row += ' ' + plain(cell) + " |";
    return row + '\n';
}

std::string verbatim(std::string_view text)
{
    std::string block = "\n";
    for (const std::string_view line : split(trimmed(text), '\n'))
        block += (line.empty() ? "" : "    " + without_names(printable(line))) + '\n';
    return block;
}

} // namespace weft::verbs_report
