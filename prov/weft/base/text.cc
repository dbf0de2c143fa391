#include "base/text.h"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <system_error>

namespace weft {

void append_to(std::string& text, Duration duration)
{
    const auto ms = std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
    text += ms % 1000 == 0 ? concat(ms / 1000, " s") : concat(ms, " ms");
}

void append_item(std::string& list, std::string_view item, std::string_view separator)
{
    if (!list.empty())
        list += separator;
    list += item;
}

std::string hex(std::uint64_t number)
{
    std::array<char, 17> digits{};
    std::snprintf(digits.data(), digits.size(), "%016" PRIx64, number);
    return digits.data();
}

std::string printable(std::string_view text)
{
    constexpr std::size_t longest = 120;
    std::string result;
    for (const char character : text.substr(0, longest)) {
        if (character >= ' ' && character <= '~')
            result += character;
        else
            result += "\\x" + hex(static_cast<unsigned char>(character)).substr(14);
    }
    return text.size() > longest ? result + "..." : result;
}

std::string describe_errno(int error)
{
    return std::generic_category().message(error);
}

std::size_t copy_text(std::string_view text, char* buffer, std::size_t size)
{
    if (size == 0)
        return 0;
    const std::size_t length = text.copy(buffer, size - 1);
    buffer[length] = '\0';
    return length + 1;
}

} // namespace weft
