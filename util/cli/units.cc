#include "units.h"

#include "failure.h"
#include "text.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <span>
#include <sstream>

namespace weft {
namespace {

struct Unit {
    std::string_view spellings; // In lower case, between bars.
    double factor;
};

constexpr auto size_units = std::to_array<Unit>(
    {{"|b", 1}, {"k|kb|ki|kib", 0x1p10}, {"m|mb|mi|mib", 0x1p20}, {"g|gb|gi|gib", 0x1p30}});
constexpr auto count_units = std::to_array<Unit>({{"", 1}, {"k", 1e3}, {"m", 1e6}});
constexpr auto time_units =
    std::to_array<Unit>({{"us|µs", 1e3}, {"ms", 1e6}, {"|s|sec", 1e9}, {"min", 60e9}});

[[noreturn]] void refuse(std::string_view text, const std::string& reason)
{
    throw Failure(Status::usage, '"' + std::string(text) + "\" " + reason);
}

double parse_quantity(std::string_view text, std::span<const Unit> units, const char* advice)
{
    const char* end = text.data() + text.size();
    const char* start = text.data() + std::min(text.find_first_not_of(' '), text.size());
    double number = 0;
    const auto [rest, error] = std::from_chars(start, end, number);
    if (error != std::errc{} || !std::isfinite(number) || number < 0)
        refuse(text, advice);

    std::string suffix = lower_case({rest, end});
    std::erase(suffix, ' ');
    for (const Unit& unit : units)
        if (std::ranges::count(split(unit.spellings, '|'), suffix) > 0)
            return number * unit.factor;
    refuse(text, advice);
}

std::uint64_t whole(double value, std::string_view text)
{
    // Allows for the binary rounding of a decimal such as 1.1k.
    if (std::abs(value - std::round(value)) > 1e-6)
        refuse(text, "is not a whole number");
    return static_cast<std::uint64_t>(std::round(value));
}

void append_range(std::vector<std::uint64_t>& sizes, std::string_view range, std::uint64_t most)
{
    const auto ends = split(range, ':');
    if (ends.size() > 2)
        refuse(range, "is not a range; give two sizes, such as 1:1M");
    const std::uint64_t first = parse_size(ends.front(), most);
    const std::uint64_t last = parse_size(ends.back(), most);
    if (first > last)
        refuse(range, "runs backwards; give the smaller size first");
    for (std::uint64_t size = first; size < last; size = std::max<std::uint64_t>(1, 2 * size))
        sizes.push_back(size);
    sizes.push_back(last);
}

} // namespace

std::uint64_t parse_size(std::string_view text, std::uint64_t most)
{
    const double bytes =
        parse_quantity(text, size_units, "is not a size; give bytes, such as 8, 4k or 1MiB");
    if (bytes > static_cast<double>(most))
        refuse(text, "is above the limit of " + format_size(most));
    return whole(bytes, text);
}

std::vector<std::uint64_t> parse_sizes(std::string_view text, std::uint64_t most)
{
    std::vector<std::uint64_t> sizes;
    for (const std::string_view range : split(text, ','))
        append_range(sizes, range, most);
    return sizes;
}

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most)
{
    const double count =
        parse_quantity(text, count_units, "is not a count; give a number, such as 64 or 10k");
    if (count < static_cast<double>(least) || count > static_cast<double>(most))
        refuse(text, "is not between " + std::to_string(least) + " and " + std::to_string(most));
    return whole(count, text);
}

Duration parse_duration(std::string_view text)
{
    const std::chrono::duration<double, std::nano> time(
        parse_quantity(text, time_units, "is not a time; give one such as 500us, 10ms or 2s"));
    if (time < std::chrono::microseconds(1) || time > std::chrono::hours(1))
        refuse(text, "is not between 1us and 60min");
    return std::chrono::round<Duration>(time);
}

std::string format_size(std::uint64_t bytes)
{
    constexpr std::array names{" B", " KiB", " MiB", " GiB"};
    std::size_t step = 0;
    for (; bytes != 0 && bytes % 1024 == 0 && step + 1 < names.size(); ++step)
        bytes /= 1024;
    return std::to_string(bytes) + names[step];
}

std::string format_duration(std::chrono::duration<double, std::nano> time)
{
    constexpr std::array names{" ns", " us", " ms", " s"};
    double value = time.count();
    std::size_t step = 0;
    for (; value >= 999.5 && step + 1 < names.size(); ++step)
        value /= 1000;
    return format_number(value) + names[step];
}

std::string format_number(double value)
{
    const int magnitude = value > 0 ? static_cast<int>(std::floor(std::log10(value))) : 2;
    std::ostringstream text;
    text << std::fixed << std::setprecision(std::max(0, 2 - magnitude)) << value;
    return text.str();
}

} // namespace weft
