#include "host.h"

#include "cli/failure.h"
#include "cli/text.h"

#include <hwloc.h>

#include <algorithm>
#include <array>
#include <memory>

namespace weft::info {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

std::string list_of(const Bitmap& set)
{
    std::array<char, 1024> text{};
    hwloc_bitmap_list_snprintf(text.data(), text.size(), set.get());
    return text.data();
}

class Topology {
public:
    Topology()
    {
        if (hwloc_topology_init(&topology_) != 0)
            throw Failure("cannot start hwloc");
        is_loaded_ = hwloc_topology_load(topology_) == 0;
    }
    Topology(const Topology&) = delete;
    ~Topology() { hwloc_topology_destroy(topology_); }

    [[nodiscard]] bool is_loaded() const { return is_loaded_; }

    [[nodiscard]] std::string summary() const
    {
        std::string text;
        for (const auto& [type, word] : {std::pair{HWLOC_OBJ_PACKAGE, "packages"},
                                         {HWLOC_OBJ_NUMANODE, "NUMA nodes"},
                                         {HWLOC_OBJ_L3CACHE, "L3 caches"},
                                         {HWLOC_OBJ_CORE, "cores"},
                                         {HWLOC_OBJ_PU, "threads"}})
            text += (text.empty() ? "" : ", ") + std::string(word) + ' ' +
                    std::to_string(hwloc_get_nbobjs_by_type(topology_, type));
        return text;
    }

    [[nodiscard]] Bitmap binding() const
    {
        Bitmap cpus{hwloc_bitmap_alloc_full(), hwloc_bitmap_free};
        hwloc_get_cpubind(topology_, cpus.get(), HWLOC_CPUBIND_PROCESS);
        return cpus;
    }

    [[nodiscard]] std::string place_of(const Bitmap& cpus) const
    {
        const Bitmap nodes{hwloc_bitmap_alloc(), hwloc_bitmap_free};
        hwloc_cpuset_to_nodeset(topology_, cpus.get(), nodes.get());
        return "CPUs " + list_of(cpus) + ", NUMA node " + list_of(nodes);
    }

private:
    hwloc_topology_t topology_ = nullptr;
    bool is_loaded_ = false;
};

} // namespace

Section describe_locality(const Section& interfaces, const Section& adapters)
{
    Section section{"locality", "Locality"};
    const Topology topology;
    if (!topology.is_loaded()) {
        section.findings = {{"host", Verdict::warning, "", "hwloc cannot tell its topology"}};
        return section;
    }
    const Bitmap binding = topology.binding();
    section.findings = {{"host", Verdict::ok, topology.summary()},
                        {"this process", Verdict::ok, topology.place_of(binding)}};

    for (const auto& [devices, kind] : {std::pair{&adapters, "infiniband"}, {&interfaces, "net"}}) {
        for (const Finding& device : devices->findings) {
            const std::string name = device.name.substr(0, device.name.find(':'));
            const std::string list = contents_of("/sys/class/" + std::string(kind) + '/' + name +
                                                 "/device/local_cpulist");
            const Bitmap near{hwloc_bitmap_alloc(), hwloc_bitmap_free};
            if (device.verdict != Verdict::ok || list.empty() ||
                std::ranges::count(section.findings, name, &Finding::name) > 0 ||
                hwloc_bitmap_list_sscanf(near.get(), list.substr(0, list.find('\n')).c_str()) != 0)
                continue;
            const bool is_near = hwloc_bitmap_intersects(near.get(), binding.get()) != 0;
            section.findings.push_back({name, is_near ? Verdict::ok : Verdict::warning,
                                        topology.place_of(near),
                                        is_near ? "" : "this process runs on none of those"});
        }
    }
    return section;
}

} // namespace weft::info
