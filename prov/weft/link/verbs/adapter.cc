#include "link/verbs/adapter.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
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
    std::error_code ignored;
    return std::filesystem::read_symlink(link, ignored).filename();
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

std::optional<Transport> transport_of(const ibv_device& device, const ibv_port_attr& port)
{
    if (device.transport_type == IBV_TRANSPORT_IWARP)
        return Transport::iwarp;
    if (device.transport_type != IBV_TRANSPORT_IB)
        return std::nullopt;
    return port.link_layer == IBV_LINK_LAYER_ETHERNET ? Transport::roce : Transport::infiniband;
}

// The kernel knows which port an address belongs to, through IPoIB, VLANs and bonds alike.
std::optional<Adapter> adapter_at(const InterfaceAddress& address, rdma_event_channel& channel)
{
    const CmId id = make_cm_id(channel, nullptr);
    NativeAddress native = SocketAddress{address.ip}.native();
    if (rdma_bind_addr(id.get(), native.get()) != 0 || !id->verbs)
        return std::nullopt;

    ibv_device_attr device{};
    ibv_port_attr port{};
    if (ibv_query_device(id->verbs, &device) != 0 ||
        ibv_query_port(id->verbs, id->port_num, &port) != 0 || port.state != IBV_PORT_ACTIVE)
        return std::nullopt;
    const std::optional<Transport> transport = transport_of(*id->verbs->device, port);
    if (!transport || device.max_qp_rd_atom == 0 || device.max_qp_init_rd_atom == 0) {
        log::info(concat("the adapter of ", printable(address.interface), " has no RDMA reads"));
        return std::nullopt;
    }

    const std::string folder = id->verbs->device->ibdev_path;
    const bool is_pci = last_name_behind(folder + "/device/subsystem") == "pci";
    return Adapter{.address = address,
                   .device = ibv_get_device_name(id->verbs->device),
                   .port = id->port_num,
                   .transport = *transport,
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

bool has_port(std::span<const Adapter> adapters, const std::string& name)
{
    return std::ranges::count(adapters, name, &Adapter::port_name) > 0;
}

std::vector<Adapter> list_adapters(std::span<const InterfaceRule> rules)
{
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    const CmChannel channel = make_cm_channel();
    const std::vector<InterfaceAddress> interfaces = list_interfaces();
    std::vector<Adapter> adapters;
    for (const IpAddress& ip : choose_addresses(interfaces, rules)) {
        const auto address = std::ranges::find(interfaces, ip, &InterfaceAddress::ip);
        const auto adapter = ip.is_loopback() ? std::nullopt : adapter_at(*address, *channel);
        if (adapter && !has_port(adapters, adapter->port_name()))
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
    std::ranges::stable_sort(order, {}, [&](std::size_t index) { return distances[index]; });

    std::vector<Adapter> nearest;
    for (const std::size_t index : std::span{order}.first(std::min(order.size(), most_rails)))
        nearest.push_back(adapters[index]);

    // Ranks on different sockets could otherwise have no subnet in common.
    if (adapters.size() > most_rails) {
        const Adapter& common = *std::ranges::min_element(adapters, {}, &Adapter::port_name);
        if (std::ranges::none_of(nearest, [&](const Adapter& near) {
                return common.address.ip.is_within(near.address.ip, near.address.prefix_bits);
            }))
            nearest.back() = common;
    }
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

} // namespace

std::vector<Adapter> find_adapters(std::span<const InterfaceRule> rules,
                                   std::vector<Omission>* omissions)
{
    std::vector<Adapter> usable, fast, chosen; // what is left after each step
    std::string failure;
    if (access("/dev/infiniband", F_OK) != 0)
        failure =
            "/dev/infiniband is missing; load rdma_ucm and ib_uverbs, or give it to the container";
    try {
        if (failure.empty()) {
            fast = usable = list_adapters(rules);
            drop_slow(fast);
            chosen = nearest_of(fast);
        }
    } catch (const Error& error) {
        failure = error.what();
        log::info(failure);
    }
    if (!omissions)
        return chosen;

    for (const auto& [name, state] : ports_in_sysfs()) {
        if (has_port(chosen, name))
            continue;
        std::string& reason = omissions->emplace_back(Omission{name, failure}).reason;
        if (!failure.empty())
            continue;
        if (has_port(fast, name))
            reason = concat(most_rails, " others are as near or nearer");
        else if (has_port(usable, name))
            reason = "it is less than half as fast as another";
        else if (state != "ACTIVE")
            reason = concat("its state is ", printable(state));
        else
            reason = "it has no IP address that FI_WEFT_IFACE allows, or has no RDMA reads, or "
                     "libibverbs has no driver for it (ibverbs-providers)";
    }
    return chosen;
}

} // namespace weft::verbs
