#include "cpus.h"

#include "cli/failure.h"
#include "cli/text.h"
#include "cli/units.h"

#include <sched.h>

#include <algorithm>
#include <fstream>

namespace weft::bench {
namespace {

std::vector<unsigned> allowed_cpus()
{
    cpu_set_t set;
    check_system(sched_getaffinity(0, sizeof set, &set), "list the CPUs");
    std::vector<unsigned> cpus;
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; ++cpu)
        if (CPU_ISSET(cpu, &set))
            cpus.push_back(cpu);
    return cpus;
}

// A core goes by the lowest of its hardware threads.
unsigned core_of(unsigned cpu)
{
    std::ifstream siblings("/sys/devices/system/cpu/cpu" + std::to_string(cpu) +
                           "/topology/thread_siblings_list");
    unsigned lowest = 0;
    return siblings >> lowest ? lowest : cpu;
}

} // namespace

Cpus Cpus::choose()
{
    const std::vector<unsigned> cpus = allowed_cpus();
    const auto apart = std::ranges::find_if(
        cpus, [first = core_of(cpus.front())](unsigned cpu) { return core_of(cpu) != first; });
    return {cpus.front(), apart != cpus.end() ? *apart : cpus.back()};
}

Cpus Cpus::parse(std::string_view text)
{
    std::vector<unsigned> cpus;
    for (const std::string_view piece : split(text, ',')) {
        cpus.push_back(static_cast<unsigned>(parse_count(piece, 0, CPU_SETSIZE - 1)));
        if (std::ranges::count(allowed_cpus(), cpus.back()) == 0)
            throw Failure(Status::usage, "this process may not use CPU " + std::string(piece));
    }
    if (cpus.size() > 2)
        throw Failure(Status::usage, '"' + std::string(text) + "\" names more than two CPUs");
    return {cpus.front(), cpus.back()};
}

void pin_to(unsigned cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    check_system(sched_setaffinity(0, sizeof set, &set), "pin to CPU " + std::to_string(cpu));
}

} // namespace weft::bench
