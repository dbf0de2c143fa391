#include "text.h"

#include <iostream>

namespace weft::bench {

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

void tell_user(std::string_view line)
{
    std::cerr << "weft_bench: " + printable(line) + '\n';
}

} // namespace weft::bench
