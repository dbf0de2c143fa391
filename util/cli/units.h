// Sizes, counts and times, as people type and read them. Bad input throws a usage Failure.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

// "512", "4k", "1.5 MiB". Every prefix is a power of 1024.
std::uint64_t parse_size(std::string_view text, std::uint64_t most);

// A list of sizes and of ranges that double: "0,8,1k:1M".
std::vector<std::uint64_t> parse_sizes(std::string_view text, std::uint64_t most);

// "10000", "10k". Every prefix is a power of 1000.
std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most);

// "500us", "10 ms", "2s", "1min". A bare number is seconds.
Duration parse_duration(std::string_view text);

std::string format_size(std::uint64_t bytes);
std::string format_duration(std::chrono::duration<double, std::nano> time);

// Three significant digits, and never an exponent.
std::string format_number(double value);

} // namespace weft
