#include "base/os/topology.h"

#include <hwloc.h>
#include <hwloc/linux.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <utility>

#include "base/os/fd.h"

namespace weft {
namespace {

using CpuSet = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;
using Topology = std::unique_ptr<hwloc_topology, decltype(&hwloc_topology_destroy)>;

// Loading takes long. Neither has a destructor, since threads may ask while the process exits.
constinit std::mutex kept_topology_mutex;
constinit hwloc_topology* kept_topology = nullptr;
const ForkHandler unlocked_in_children{[] { new (&kept_topology_mutex) std::mutex; }};

CpuSet make_cpu_set()
{
    CpuSet cpus{hwloc_bitmap_alloc(), hwloc_bitmap_free};
    if (!cpus)
        throw std::bad_alloc{};
    return cpus;
}

// Empty for a device that does not say.
CpuSet cpus_near(const std::string& device)
{
    const StdioReserved stdio;
    CpuSet cpus = make_cpu_set();
    if (hwloc_linux_read_path_as_cpumask((device + "/device/local_cpus").c_str(), cpus.get()) < 0)
        hwloc_bitmap_zero(cpus.get());
    return cpus;
}

Topology load_topology()
{
    const StdioReserved stdio;
    hwloc_topology_t raw = nullptr;
    Topology topology{hwloc_topology_init(&raw) == 0 ? raw : nullptr, hwloc_topology_destroy};
    // One way of discovery would move this thread from core to core.
    if (topology &&
        (hwloc_topology_set_flags(raw, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING |
                                           HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED) != 0 ||
         hwloc_topology_load(raw) != 0))
        topology.reset();
    return topology;
}

// First by the share of the process's processors that are not the device's, then by the size of
// the smallest part of the machine that holds both.
double distance_between(hwloc_topology_t topology, hwloc_const_cpuset_t process,
                        hwloc_const_cpuset_t device)
{
    const CpuSet cpus = make_cpu_set();
    hwloc_bitmap_andnot(cpus.get(), process, device);
    if (hwloc_bitmap_intersects(process, device))
        return static_cast<double>(hwloc_bitmap_weight(cpus.get())) / hwloc_bitmap_weight(process);

    const hwloc_const_cpuset_t machine = hwloc_topology_get_topology_cpuset(topology);
    hwloc_bitmap_or(cpus.get(), process, device);
    hwloc_bitmap_and(cpus.get(), cpus.get(), machine);
    const hwloc_obj* common =
        hwloc_bitmap_iszero(device) ? nullptr : hwloc_get_obj_covering_cpuset(topology, cpus.get());
    return 1 + hwloc_bitmap_weight(common ? common->cpuset : machine);
}

} // namespace

std::vector<double> distances_to(std::span<const std::string> devices)
{
    std::vector<CpuSet> near;
    for (const std::string& device : devices)
        near.push_back(cpus_near(device));
    std::vector<double> distances(devices.size());

    // Loading takes long, so it is left out when it cannot matter.
    if (std::ranges::all_of(near, [&](const CpuSet& cpus) {
            return hwloc_bitmap_isequal(cpus.get(), near.front().get());
        }))
        return distances;
    const Topology topology = load_topology();
    const CpuSet bound = make_cpu_set();
    if (!topology || hwloc_get_cpubind(topology.get(), bound.get(), HWLOC_CPUBIND_THREAD) != 0)
        return distances;
    std::transform(near.begin(), near.end(), distances.begin(), [&](const CpuSet& cpus) {
        return distance_between(topology.get(), bound.get(), cpus.get());
    });
    return distances;
}

void forget_topology()
{
    if (const std::unique_lock lock{kept_topology_mutex, std::try_to_lock}; lock && kept_topology)
        hwloc_topology_destroy(std::exchange(kept_topology, nullptr));
}

Proximity proximity_of(pid_t process)
{
    const std::lock_guard lock{kept_topology_mutex};
    if (!kept_topology)
        kept_topology = load_topology().release();
    hwloc_topology* const topology = kept_topology;
    const CpuSet own = make_cpu_set();
    const CpuSet both = make_cpu_set();
    if (!topology || hwloc_linux_get_tid_cpubind(topology, 0, own.get()) != 0 ||
        hwloc_linux_get_tid_cpubind(topology, process, both.get()) != 0)
        return Proximity::same_host;

    hwloc_bitmap_or(both.get(), both.get(), own.get());
    if (hwloc_get_cache_covering_cpuset(topology, both.get()))
        return Proximity::same_cache;
    for (hwloc_obj_t node = nullptr;
         (node = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, node));) {
        if (hwloc_bitmap_isincluded(both.get(), node->cpuset))
            return Proximity::same_numa_node;
    }
    return Proximity::same_host;
}

} // namespace weft
