#include "usage.h"

#include "process.h"

#include <link.h>
#include <malloc.h>

#include <algorithm>
#include <cstdio>
#include <ctime>

namespace weft::test {
namespace {

std::int64_t bytes_in(const char* path, const std::string& field)
{
    const std::string text = contents_of(path);
    const std::size_t at = text.find('\n' + field);
    CHECK_NE(at, std::string::npos);
    return std::stoll(text.substr(at + 1 + field.size())) * std::int64_t{KiB};
}

} // namespace

// The rollup walks the page tables. The figures in "status" may lag by many pages.
std::int64_t resident_bytes()
{
    return bytes_in("/proc/self/smaps_rollup", "Rss:");
}

std::int64_t peak_resident_bytes()
{
    return std::max(bytes_in("/proc/self/status", "VmHWM:"), resident_bytes());
}

std::int64_t private_resident_bytes()
{
    return bytes_in("/proc/self/smaps_rollup", "Anonymous:");
}

std::int64_t allocated_bytes()
{
    const struct mallinfo2 heap = mallinfo2();
    return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

std::int64_t address_space_bytes()
{
    return bytes_in("/proc/self/status", "VmSize:");
}

std::int64_t mapping_count()
{
    return std::ranges::count(contents_of("/proc/self/maps"), '\n');
}

void page_in_code()
{
    const auto read_segments = [](dl_phdr_info* object, std::size_t, void*) {
        for (const auto& segment : std::span{object->dlpi_phdr, object->dlpi_phnum}) {
            if (segment.p_type != PT_LOAD || (segment.p_flags & PF_R) == 0)
                continue;
            const auto* bytes =
                reinterpret_cast<const volatile char*>(object->dlpi_addr + segment.p_vaddr);
            for (std::size_t at = 0; at < segment.p_filesz; at += 4 * KiB)
                static_cast<void>(bytes[at]);
        }
        return 0;
    };
    dl_iterate_phdr(read_segments, nullptr);
}

bool memory_is_measurable()
{
    if (sanitized())
        not_applicable_in_part("memory is not measured under a sanitizer");
    return !sanitized();
}

Seconds cpu_time()
{
    timespec used{};
    CHECK_EQ(clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used), 0);
    return std::chrono::seconds{used.tv_sec} + std::chrono::nanoseconds{used.tv_nsec};
}

void report(std::string_view what, double value, std::string_view unit)
{
    std::printf("    %s: %.2f %s\n", std::string{what}.c_str(), value, std::string{unit}.c_str());
    std::fflush(stdout);
}

} // namespace weft::test
