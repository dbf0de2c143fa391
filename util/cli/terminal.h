// Output for people: colour and tables.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft {

enum class Colour { none, bold, dim, green, yellow, red };

// Whether that descriptor is a terminal which understands escape sequences.
bool is_terminal(int fd);

// For stdout. It stays plain unless that is a terminal and NO_COLOR is not set.
std::string paint(const std::string& text, Colour colour);

class Table {
public:
    struct Cell {
        Cell(std::string_view text, Colour colour = Colour::none);
        Cell(const std::string& text) : Cell(std::string_view(text)) {}
        Cell(const char* text) : Cell(std::string_view(text)) {}

        std::string text; // escaped
        Colour colour;
    };

    // One letter for each column: 'l' to align it left, and 'r' right.
    explicit Table(std::string alignments) : alignments_(std::move(alignments)) {}

    void add_heading(const std::vector<const char*>& titles);
    void add(std::vector<Cell> row) { rows_.push_back(std::move(row)); }
    // Each line is indented, and an empty column takes no room. One that would end beyond `width`
    // is left out with all that follow, since a number that is cut short reads as another.
    [[nodiscard]] std::string text(std::size_t indent = 0, std::size_t width = SIZE_MAX) const;

private:
    std::string alignments_;
    std::vector<std::vector<Cell>> rows_;
};

} // namespace weft
