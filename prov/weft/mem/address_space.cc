#include "mem/address_space.h"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <memory>
#include <string_view>
#include <utility>

namespace weft {
namespace {

std::string_view take_field(std::string_view& line, char separator = ' ')
{
    const std::string_view field = line.substr(0, line.find(separator));
    line.remove_prefix(std::min(field.size() + 1, line.size()));
    return field;
}

std::uintptr_t from_hex(std::string_view digits)
{
    std::uintptr_t number = 0;
    std::from_chars(digits.begin(), digits.end(), number, 16);
    return number;
}

// The line is "start-end permissions offset device inode name".
Mappings parse_mapping(std::string_view line)
{
    const Extent extent{from_hex(take_field(line, '-')), from_hex(take_field(line))};
    const bool is_private = take_field(line).ends_with('p');
    take_field(line);
    take_field(line);
    const bool has_file = take_field(line) != "0";
    return {extent, is_private && (!has_file || line.ends_with(" /anon_hugepage (deleted)\n"))};
}

// Upward, for as long as `visit` returns true. Returns whether it has come to the end, which it
// does not if part of the memory is not mapped.
bool visit_absent_pages(Extent memory, auto visit)
{
    const auto page = static_cast<std::size_t>(getpagesize());
    std::array<unsigned char, 4096> states;
    for (std::uintptr_t at = memory.start / page * page; at < memory.end;) {
        const std::size_t pages = std::min(states.size(), (memory.end - at - 1) / page + 1);
        if (mincore(reinterpret_cast<void*>(at), pages * page, states.data()) != 0)
            return false;
        for (std::size_t i = 0; i < pages; ++i, at += page) {
            if ((states[i] & 1) == 0 && !visit(Extent{at, at + page}))
                return false;
        }
    }
    return true;
}

bool may_pin_anything()
{
    // The capability counts only in the first user namespace, whose number is fixed.
    constexpr ino_t first_namespace = 0xeffffffd;
    struct stat users = {};
    if (stat("/proc/self/ns/user", &users) == 0 && users.st_ino != first_namespace)
        return false;
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK));
}

} // namespace

std::optional<Mappings> mappings_around(Extent memory)
{
    const std::unique_ptr<FILE, int (*)(FILE*)> list{std::fopen("/proc/self/maps", "rec"),
                                                     std::fclose};
    std::optional<Mappings> found;
    std::array<char, 256> text;
    for (bool starts_line = true; list && std::fgets(text.data(), text.size(), list.get());) {
        const std::string_view line = text.data();
        if (!std::exchange(starts_line, line.ends_with('\n')))
            continue;
        const Mappings mapping = parse_mapping(line);
        const std::uintptr_t wanted = found ? found->extent.end : memory.start;
        if (mapping.extent.end <= wanted)
            continue;
        if (mapping.extent.start > wanted)
            break;
        found = found.value_or(mapping);
        found->extent.end = mapping.extent.end;
        found->are_private_and_anonymous &= mapping.are_private_and_anonymous;
        if (found->extent.end >= memory.end)
            return found;
    }
    return std::nullopt;
}

bool is_nearly_resident(Extent memory)
{
    constexpr std::size_t most_absent = 64_MiB;
    std::size_t absent = 0;
    const auto count = [&](Extent page) { return (absent += page.size()) <= most_absent; };
    return memory.size() <= most_absent || visit_absent_pages(memory, count);
}

Extent resident_around(Extent memory, Extent limits)
{
    Extent run = limits;
    const bool is_mapped = visit_absent_pages({limits.start, memory.start}, [&](Extent page) {
        run.start = page.end;
        return true;
    });
    visit_absent_pages({memory.end, limits.end}, [&](Extent page) {
        run.end = page.start;
        return false;
    });
    return is_mapped ? run.spanning(memory) : memory;
}

std::optional<std::size_t> pinning_limit()
{
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        may_pin_anything())
        return std::nullopt;
    return limit.rlim_cur;
}

} // namespace weft
