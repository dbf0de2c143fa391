#include "api/adapters.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>

#include <charconv>
#include <fstream>

#include "api/entry.h"
#include "base/os/fd.h"
#include "link/link_set.h"
#include "link/verbs/link.h"

namespace weft {
namespace {

std::string short_hex(std::uint32_t number)
{
    return "0x" + hex(number).substr(number > UINT16_MAX ? 10 : 12);
}

// From "0000:3b:00.1".
fi_bus_attr bus_at(std::string_view address)
{
    std::array<unsigned, 4> parts{};
    for (unsigned& part : parts) {
        const auto [end, error] = std::from_chars(address.begin(), address.end(), part, 16);
        // A domain behind Intel's VMD does not fit.
        if (error != std::errc{} || part > UINT16_MAX)
            return {};
        address.remove_prefix(std::min<std::size_t>(end + 1 - address.begin(), address.size()));
    }
    return {FI_BUS_PCI,
            {{static_cast<std::uint16_t>(parts[0]), static_cast<std::uint8_t>(parts[1]),
              static_cast<std::uint8_t>(parts[2]), static_cast<std::uint8_t>(parts[3])}}};
}

// Asks through a socket, since /sys/class/net may show another network namespace.
class InterfaceQuery {
public:
    explicit InterfaceQuery(const std::string& interface)
    {
        copy_text(interface, request_.ifr_name, sizeof request_.ifr_name);
    }

    const ifreq* ask(unsigned long command)
    {
        return ioctl(socket_.get(), command, &request_) == 0 ? &request_ : nullptr;
    }

    // All zeros if the driver has no answer.
    template <class Answer>
    Answer ask_driver(std::uint32_t command)
    {
        Answer answer{};
        answer.cmd = command;
        request_.ifr_data = reinterpret_cast<char*>(&answer);
        return ask(SIOCETHTOOL) ? answer : Answer{};
    }

private:
    Fd socket_ = Fd::opened_by([] { return socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
    ifreq request_{};
};

template <std::size_t size>
std::string text_in(const char (&field)[size])
{
    const std::string text{field, strnlen(field, size)};
    return text == "N/A" ? "" : text;
}

const char* network_type_of(unsigned hardware)
{
    switch (hardware) {
    case ARPHRD_ETHER:
        return "Ethernet";
    case ARPHRD_INFINIBAND:
        return "InfiniBand";
    case ARPHRD_LOOPBACK:
        return "Loopback";
    default:
        return "";
    }
}

// Only of a network controller: callers look the address up in hwloc, which leaves out the others.
void add_pci_facts(NicFacts& facts, const std::string& bus_address)
{
    const auto attribute = [&](const char* name) {
        const auto no_fork = ForkHandler::block_forks();
        const StdioReserved stdio;
        std::string value;
        std::ifstream{concat("/sys/bus/pci/devices/", bus_address, "/", name)} >> value;
        return value;
    };
    if (bus_at(bus_address).bus_type != FI_BUS_PCI || !attribute("class").starts_with("0x02"))
        return;
    facts.pci_address = bus_address;
    facts.device_id = attribute("device");
    facts.revision = attribute("revision");
    facts.vendor_id = attribute("vendor");
}

// Plain data, which a forked child may copy and free like the rest of an fi_info.
class Nic : public fid_nic, NonMovable {
public:
    // It is never FI_LINK_DOWN, for which MPICH and oneCCL would pass over shared memory too.
    explicit Nic(NicFacts facts)
        : fid_nic{{FI_CLASS_NIC, nullptr, &operations}, &device_, &bus_, &link_, nullptr},
          facts_(std::move(facts)), device_{facts_.name.data(),     facts_.device_id.data(),
                                            facts_.revision.data(), facts_.vendor_id.data(),
                                            facts_.driver.data(),   facts_.firmware.data()},
          bus_(bus_at(facts_.pci_address)), link_{facts_.address.data(), facts_.mtu,
                                                  facts_.bits_per_second,
                                                  facts_.has_carrier ? FI_LINK_UP : FI_LINK_UNKNOWN,
                                                  facts_.network_type.data()}
    {}

private:
    static const Nic& of(const struct fid* handle)
    {
        return *static_cast<const Nic*>(reinterpret_cast<const fid_nic*>(handle));
    }

    static int close(fid_t handle)
    {
        delete &of(handle);
        return 0;
    }

    static int control(fid_t handle, int command, void* argument)
    {
        if (command != FI_DUP)
            return -FI_ENOSYS;
        *static_cast<fid_nic**>(argument) = new Nic{of(handle).facts_};
        return 0;
    }

    // fi_tostr calls it in the middle of an fi_info, so it appends.
    static int append_text(const struct fid* handle, char* text, std::size_t size)
    {
        const NicFacts& facts = of(handle).facts_;
        std::string lines = "    nic:\n";
        for (const auto& [field, value] :
             std::initializer_list<std::pair<const char*, std::string>>{
                 {"name", facts.name},
                 {"device_id", facts.device_id},
                 {"vendor_id", facts.vendor_id},
                 {"driver", facts.driver},
                 {"firmware", facts.firmware},
                 {"pci", facts.pci_address},
                 {"address", facts.address},
                 {"mtu", concat(facts.mtu)},
                 {"speed", concat(facts.bits_per_second)},
                 {"network_type", facts.network_type}})
            lines += concat("        ", field, ": ", printable(value), "\n");
        const std::size_t used = strnlen(text, size);
        copy_text(lines, text + used, size - used);
        return 0;
    }

    static inline constinit fi_ops operations{.size = sizeof(fi_ops),
                                              .close = entry<close>,
                                              .bind = not_implemented,
                                              .control = entry<control>,
                                              .ops_open = not_implemented,
                                              .tostr = entry<append_text>,
                                              .ops_set = not_implemented};

    NicFacts facts_;
    fi_device_attr device_;
    fi_bus_attr bus_;
    fi_link_attr link_;
};

} // namespace

std::vector<verbs::Adapter> adapters_for(Settings settings)
{
    if (!settings.allows(id_of(verbs::link_type)))
        return {};
    if (settings.links.size() == 1)
        drop_unusable_links(settings);
    return verbs::find_adapters(settings.interfaces);
}

NicFacts facts_of(const verbs::Adapter& adapter)
{
    return {.name = adapter.device,
            .device_id = short_hex(adapter.part_id),
            .revision = concat(adapter.revision),
            .vendor_id = short_hex(adapter.vendor_id),
            .driver = adapter.driver,
            .firmware = adapter.firmware,
            .pci_address = adapter.pci_address,
            .address = adapter.address.ip.text(),
            .network_type =
                adapter.transport == verbs::Transport::infiniband ? "InfiniBand" : "Ethernet",
            .mtu = adapter.mtu,
            .bits_per_second = adapter.bits_per_second};
}

NicFacts facts_of(const InterfaceAddress& address)
{
    InterfaceQuery query{address.interface};
    const auto driver = query.ask_driver<ethtool_drvinfo>(ETHTOOL_GDRVINFO);
    NicFacts facts{.name = address.interface,
                   .driver = text_in(driver.driver),
                   .firmware = text_in(driver.fw_version),
                   .address = address.ip.text(),
                   .has_carrier = address.has_carrier};
    add_pci_facts(facts, text_in(driver.bus_info));

    const auto link = query.ask_driver<ethtool_cmd>(ETHTOOL_GSET);
    if (const std::uint64_t megabits = std::uint64_t{link.speed_hi} << 16 | link.speed;
        megabits != static_cast<std::uint32_t>(SPEED_UNKNOWN))
        facts.bits_per_second = megabits * 1'000'000;
    if (const ifreq* answer = query.ask(SIOCGIFMTU))
        facts.mtu = static_cast<std::size_t>(answer->ifr_mtu);
    if (const ifreq* answer = query.ask(SIOCGIFHWADDR))
        facts.network_type = network_type_of(answer->ifr_hwaddr.sa_family);
    return facts;
}

fid_nic* describe_nic(const NicFacts& facts)
{
    return new Nic{facts};
}

} // namespace weft
