#include "terminal.h"

#include "text.h"

#include <unistd.h>

#include <array>
#include <utility>

namespace weft {

bool is_terminal(int fd)
{
    return isatty(fd) != 0 && variable("TERM") != "dumb";
}

std::string paint(const std::string& text, Colour colour)
{
    static const bool is_wanted = is_terminal(STDOUT_FILENO) && variable("NO_COLOR").empty();
    constexpr std::array codes{"", "\33[1m", "\33[2m", "\33[32m", "\33[33m", "\33[31m"};
    if (!is_wanted || colour == Colour::none || text.empty())
        return text;
    return codes[static_cast<std::size_t>(colour)] + text + "\33[m";
}

Table::Cell::Cell(std::string_view text, Colour colour) : text(printable(text)), colour(colour) {}

void Table::add_heading(const std::vector<const char*>& titles)
{
    std::vector<Cell>& row = rows_.emplace_back();
    for (const char* title : titles)
        row.emplace_back(title, Colour::bold);
}

std::string Table::text(std::size_t indent, std::size_t width) const
{
    std::vector<std::size_t> widths(alignments_.size());
    for (const std::vector<Cell>& row : rows_)
        for (std::size_t column = 0; column < row.size(); ++column)
            widths.at(column) = std::max(widths.at(column), row[column].text.size());

    std::size_t shown = 1;
    for (std::size_t end = indent + widths.front();
         shown < widths.size() && end + 2 + widths[shown] <= width; ++shown)
        end += 2 + widths[shown];

    std::string lines;
    for (const std::vector<Cell>& row : rows_) {
        std::size_t gap = indent; // Spaces are written only once something follows them.
        for (std::size_t column = 0; column < std::min(row.size(), shown); ++column) {
            const Cell& cell = row[column];
            const std::size_t slack = widths[column] - cell.text.size();
            gap += alignments_[column] == 'r' ? slack : 0;
            if (!cell.text.empty())
                lines.append(std::exchange(gap, 0), ' ') += paint(cell.text, cell.colour);
            gap += (alignments_[column] == 'r' ? 0 : slack) + (widths[column] > 0 ? 2 : 0);
        }
        lines += '\n';
    }
    return lines;
}

} // namespace weft
