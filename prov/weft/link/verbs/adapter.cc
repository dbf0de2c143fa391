#include "link/verbs/adapter.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>

#include "base/log.h"
#include "base/os/fd.h"
#include "base/os/fork_handler.h"
#include "base/os/topology.h"
#include "link/verbs/handles.h"

namespace weft::verbs {
namespace {

// Empty if there is no such link.
std::string last_name_behind(const std::string& link)
{
    std::array<char, PATH_MAX> path;
    const ssize_t size = readlink(link.c_str(), path.data(), path.size());
    const std::string_view target{path.data(), size > 0 ? static_cast<std::size_t>(size) : 0};
    return std::string{target.substr(target.rfind('/') + 1)};
}

// Both attributes are one bit, whose position is an index into these.
std::uint64_t speed_of(const ibv_port_attr& port)
{
    constexpr std::array<std::uint64_t, 9> lanes{1, 4, 8, 12, 2};
    constexpr std::array<std::uint64_t, 9> megabits{2'500,  5'000,  10'000, 10'000,
                                                    14'000, 25'000, 50'000, 100'000};
    return lanes[std::countr_zero(port.active_width)] *
           megabits[std::countr_zero(port.active_speed)] * 1'000'000;
}

// The kernel knows which port an address belongs to, through IPoIB, VLANs and bonds alike.
std::optional<Adapter> adapter_at(const InterfaceAddress& address, rdma_event_channel& channel)
{
    const CallId id = make_call_id(channel, nullptr);
    NativeAddress native = SocketAddress{address.ip}.native();
    if (rdma_bind_addr(id.get(), native.get()) != 0 || !id->verbs)
        return std::nullopt;

    ibv_device_attr device{};
    ibv_port_attr port{};
    if (ibv_query_device(id->verbs, &device) != 0 ||
        ibv_query_port(id->verbs, id->port_num, &port) != 0 || port.state != IBV_PORT_ACTIVE)
        return std::nullopt;
    if (id->verbs->device->transport_type != IBV_TRANSPORT_IB || device.max_srq == 0 ||
        device.max_qp_rd_atom == 0 || device.max_qp_init_rd_atom == 0) {
        log::info(concat("the adapter of ", printable(address.interface),
                         " is iWARP, or lacks shared receive queues or RDMA reads"));
        return std::nullopt;
    }

    const std::string folder = id->verbs->device->ibdev_path;
    const bool is_pci = last_name_behind(folder + "/device/subsystem") == "pci";
    return Adapter{.address = address,
                   .device = ibv_get_device_name(id->verbs->device),
                   .port = id->port_num,
                   .is_infiniband = port.link_layer != IBV_LINK_LAYER_ETHERNET,
                   .mtu = std::size_t{128} << port.active_mtu,
                   .bits_per_second = speed_of(port),
                   .folder = folder,
                   .pci_address = is_pci ? last_name_behind(folder + "/device") : "",
                   .driver = last_name_behind(folder + "/device/driver"),
                   .firmware = device.fw_ver,
                   .vendor_id = device.vendor_id,
                   .part_id = device.vendor_part_id,
                   .revision = device.hw_ver};
}

std::vector<Adapter> list_adapters(std::span<const InterfaceRule> rules)
{
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    const CallChannel channel{made(rdma_create_event_channel(), "reach librdmacm's device")};
    const std::vector<InterfaceAddress> interfaces = list_interfaces();
    std::vector<Adapter> adapters;
    for (const IpAddress& ip : choose_addresses(interfaces, rules)) {
        const auto address =
            std::find_if(interfaces.begin(), interfaces.end(),
                         [&](const auto& candidate) { return candidate.ip == ip; });
        const auto adapter = ip.is_loopback() ? std::nullopt : adapter_at(*address, *channel);
        if (adapter && std::none_of(adapters.begin(), adapters.end(), [&](const Adapter& known) {
                return known.device == adapter->device && known.port == adapter->port;
            }))
            adapters.push_back(*adapter);
    }
    return adapters;
}

// Stripes are equal, so a port that is much slower, such as one for management, would set the pace.
void drop_slow(std::vector<Adapter>& adapters)
{
    std::uint64_t fastest = 0;
    for (const Adapter& adapter : adapters)
        fastest = std::max(fastest, adapter.bits_per_second);
    std::erase_if(adapters,
                  [&](const Adapter& adapter) { return 2 * adapter.bits_per_second < fastest; });
}

std::vector<Adapter> nearest_of(std::span<const Adapter> adapters)
{
    std::vector<std::string> folders;
    for (const Adapter& adapter : adapters)
        folders.push_back(adapter.folder);
    const std::vector<double> distances = distances_to(folders);
    std::vector<std::size_t> order(adapters.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](std::size_t a, std::size_t b) { return distances[a] < distances[b]; });

    std::vector<Adapter> nearest;
    for (const std::size_t index : std::span{order}.first(std::min(order.size(), most_rails)))
        nearest.push_back(adapters[index]);
    return nearest;
}

// The state of every port by its name, such as "ACTIVE" for "mlx5_0:1".
std::map<std::string, std::string> ports_in_sysfs()
{
    namespace files = std::filesystem;
    std::map<std::string, std::string> ports;
    std::error_code ignored;
    for (const files::path& device : files::directory_iterator{"/sys/class/infiniband", ignored}) {
        for (const files::path& port : files::directory_iterator{device / "ports", ignored}) {
            std::string number; // The file reads "4: ACTIVE".
            std::ifstream{port / "state"} >> number >>
                ports[concat(device.filename().native(), ":", port.filename().native())];
        }
    }
    return ports;
}

// The adapters that are left after each step of choosing.
struct Shortlist {
    std::string obstacle; // what has cut the choosing short, if anything has
    std::vector<Adapter> usable;
    std::vector<Adapter> fast;
    std::vector<Adapter> chosen;
};

Shortlist make_shortlist(std::span<const InterfaceRule> rules)
{
    Shortlist shortlist;
    if (access("/dev/infiniband", F_OK) != 0) {
        shortlist.obstacle =
            "/dev/infiniband is missing; load rdma_ucm and ib_uverbs, or give it to the container";
        return shortlist;
    }
    try {
        shortlist.fast = shortlist.usable = list_adapters(rules);
        drop_slow(shortlist.fast);
        shortlist.chosen = nearest_of(shortlist.fast);
    } catch (const Error& error) {
        shortlist.obstacle = error.what();
        log::info(shortlist.obstacle);
    }
    return shortlist;
}

bool has_port_named(const std::vector<Adapter>& adapters, const std::string& name)
{
    return std::any_of(adapters.begin(), adapters.end(),
                       [&](const Adapter& adapter) { return adapter.port_name() == name; });
}

std::string why_omitted(const Shortlist& shortlist, const std::string& name,
                        const std::string& state)
{
    if (!shortlist.obstacle.empty())
        return shortlist.obstacle;
    if (has_port_named(shortlist.fast, name))
        return concat(most_rails, " others are as near or nearer");
    if (has_port_named(shortlist.usable, name))
        return "it is less than half as fast as another";
    if (state != "ACTIVE")
        return concat("its state is ", printable(state));
    return "it has no IP address that FI_WEFT_IFACE allows, or is iWARP, or "
           "libibverbs has no driver for it (ibverbs-providers)";
}

} // namespace

std::vector<Adapter> find_adapters(std::span<const InterfaceRule> rules,
                                   std::vector<Omission>* omissions)
{
    const Shortlist shortlist = make_shortlist(rules);
    if (omissions) {
        for (const auto& [name, state] : ports_in_sysfs()) {
            if (!has_port_named(shortlist.chosen, name))
                omissions->push_back({name, why_omitted(shortlist, name, state)});
        }
    }
    return shortlist.chosen;
}

} // namespace weft::verbs
