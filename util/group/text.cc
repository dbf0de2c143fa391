#include "text.h"

#include <cstdio>

namespace weft::runtime {

void append_to(std::string& text, std::chrono::milliseconds duration)
{
    const auto count = duration.count();
    text += count % 1000 == 0 ? concat(count / 1000, " s") : concat(count, " ms");
}

void append_to(std::string& text, DataType type)
{
    constexpr std::array names{
        "uint8",   "int8",     "uint16",  "int16",   "uint32",    "int32",      "uint64", "int64",
        "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "bool",   "opaque"};
    text += names[std::min(static_cast<std::size_t>(type), names.size() - 1)];
}

void append_to(std::string& text, Op op)
{
    constexpr std::array names{"sum",     "product", "min",     "max",
                               "bit_and", "bit_or",  "bit_xor", "an unknown operator"};
    text += names[std::min(static_cast<std::size_t>(op), names.size() - 1)];
}

std::string list_ranks(std::span<const int> ranks)
{
    constexpr std::size_t most_items = 32;
    std::vector<std::string> items;
    for (std::size_t first = 0, end = 0; first < ranks.size(); first = end) {
        if (items.size() == most_items) {
            items.push_back(concat(ranks.size() - first, " more"));
            break;
        }
        for (end = first + 1; end < ranks.size() && ranks[end] - 1 == ranks[end - 1];)
            ++end;
        if (end - first < 4)
            end = first + 1;
        items.push_back(end - first == 1 ? concat(ranks[first])
                                         : concat(ranks[first], " to ", ranks[end - 1]));
    }

    std::string text = ranks.size() == 1 ? "rank " : "ranks ";
    for (std::size_t index = 0; index < items.size(); ++index)
        text += concat(index == 0 ? "" : index + 1 < items.size() ? ", " : " and ", items[index]);
    return text;
}

std::string list_indices(const Indices& indices)
{
    std::string text;
    for (const std::int64_t index : indices)
        text += concat(text.empty() ? "" : ", ", index);
    return concat("[", text, "]");
}

std::string printable(std::string_view text)
{
    std::string safe;
    unsigned char previous = 0;
    for (const char letter : text) {
        const auto code = static_cast<unsigned char>(letter);
        // UTF-8 spells the second block of control characters as 0xc2 and one more byte.
        const bool ends_control = std::exchange(previous, code) == 0xc2 && code >> 5 == 4;
        if (ends_control)
            safe.pop_back();
        if (ends_control || (code < ' ' && letter != '\t') || code == 0x7f) {
            std::array<char, 5> escape{};
            std::snprintf(escape.data(), escape.size(), "\\x%02x", code);
            safe += escape.data();
        } else {
            safe += letter;
        }
    }
    return safe;
}

std::string in_quotes(std::string_view text)
{
    constexpr std::size_t longest = 200;
    return concat("'", printable(text.substr(0, longest)), text.size() > longest ? "...'" : "'");
}

} // namespace weft::runtime
