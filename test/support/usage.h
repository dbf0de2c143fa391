// What this process uses, and how a test reports a figure.
#pragma once

#include "check.h"

#include <chrono>

namespace weft::test {

using Seconds = std::chrono::duration<double>;

// Signed, so that a difference may be negative.
std::int64_t resident_bytes();
std::int64_t peak_resident_bytes();
std::int64_t private_resident_bytes(); // Neither shared nor backed by a file.
std::int64_t allocated_bytes();        // By malloc, and not yet freed.
std::int64_t address_space_bytes();
std::int64_t mapping_count();

// Code that runs for the first time would otherwise count as growth of the resident set.
void page_in_code();

// False in a sanitized build, whose allocator holds freed memory back. The case then says so.
bool memory_is_measurable();

// Of all threads.
Seconds cpu_time();

class Stopwatch {
public:
    Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }

private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Prints "what: value unit" among the results.
void report(std::string_view what, double value, std::string_view unit);

} // namespace weft::test
