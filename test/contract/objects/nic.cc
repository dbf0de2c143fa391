// The interface that fi_getinfo reports in `nic` where no RDMA adapter is used.
#include "support/network.h"

#include <filesystem>

namespace weft::test {
namespace {

std::string nic_chosen_by(const char* interfaces, const Info& hints = weft_hints(),
                          const char* source = nullptr)
{
    const Setting allowed{"FI_WEFT_IFACE", interfaces};
    const Info info = find_info(hints.get(), source, nullptr, source != nullptr ? FI_SOURCE : 0);
    CHECK(info != nullptr);
    return info->nic != nullptr ? info->nic->device_attr->name : "(none)";
}

std::string printed_nic(const Info& info)
{
    const std::string text = fi_tostr(info.get(), FI_TYPE_INFO);
    CHECK_CONTAINS(text, "nic:");
    return text.substr(text.find("nic:"));
}

// The folder in sysfs of the PCI network controller that an interface is on, or nothing.
std::filesystem::path controller_of(const std::filesystem::path& interface)
{
    std::error_code none;
    auto device = std::filesystem::canonical(interface / "device", none);
    if (device.filename().native().starts_with("virtio"))
        device = device.parent_path();
    const bool is_controller = !none && std::filesystem::exists(device / "class") &&
                               contents_of(device / "class").starts_with("0x02");
    return is_controller ? device : std::filesystem::path{};
}

} // namespace

TEST(the_nic_describes_the_interface_and_survives_copying_and_printing)
{
    enter_private_host();
    const OtherHost other;
    other.lay_wire();
    configure("ip link set wire mtu 4000");
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting any{"FI_WEFT_IFACE", nullptr};

    Info original = find_info(weft_hints().get());
    CHECK(original != nullptr);
    for (const fi_info* info = original.get(); info != nullptr; info = info->next)
        CHECK(info->nic != nullptr);
    const Info copy{fi_dupinfo(original.get())};
    const std::string printed = printed_nic(original);
    original.reset();
    CHECK(copy != nullptr && copy->nic != nullptr);
    CHECK_EQ(printed_nic(copy), printed);
    CHECK_CONTAINS(printed, "name: wire");

    const fi_device_attr& device = *copy->nic->device_attr;
    CHECK_EQ(std::string{device.driver}, "veth");
    for (const char* text :
         {device.device_id, device.device_version, device.vendor_id, device.firmware})
        CHECK(text != nullptr && *text == '\0');
    CHECK_EQ(copy->nic->bus_attr->bus_type, FI_BUS_UNKNOWN);
    const fi_link_attr& link = *copy->nic->link_attr;
    CHECK_EQ(std::string{link.address}, "192.0.2.1");
    CHECK_EQ(std::string{link.network_type}, "Ethernet");
    CHECK_EQ(link.mtu, 4000);
    CHECK_EQ(link.speed, 10'000'000'000); // as every veth claims
    CHECK_EQ(link.state, FI_LINK_UP);
}

TEST(the_nic_is_the_interface_that_comes_first_in_the_name)
{
    enter_private_host();
    const OtherHost other;
    other.lay_wire("one", "192.0.2.1/24", "192.0.2.2/24");
    other.lay_wire("two", "198.51.100.1/24", "198.51.100.2/24");
    add_address("two", "2001:db8::1/64");
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};

    CHECK_EQ(nic_chosen_by("one,two"), "one");
    CHECK_EQ(nic_chosen_by("two,one"), "two");
    CHECK_EQ(nic_chosen_by("^one"), "two");
    CHECK_EQ(nic_chosen_by("lo,two"), "two");
    CHECK_EQ(nic_chosen_by("lo"), "lo");
    CHECK_EQ(nic_chosen_by("one,two", weft_hints(), "198.51.100.1"), "two");
    CHECK_EQ(nic_chosen_by(nullptr, weft_hints(), "127.0.0.2"), "lo");
    const Info ipv6 = weft_hints();
    ipv6->addr_format = FI_SOCKADDR_IN6;
    CHECK_EQ(nic_chosen_by("one,two", ipv6), "two");

    const Setting shm{"FI_WEFT_LINKS", "shm"};
    CHECK_EQ(nic_chosen_by("one"), "(none)");
}

// MPICH and oneCCL skip an entry whose link is down, though their ranks may all be on this host.
TEST(an_interface_with_no_carrier_has_no_speed_and_is_not_reported_as_down)
{
    enter_private_host();
    configure("ip link add bare type bridge && ip link add type veth && "
              "ip link set veth0 master bare up");
    add_address("bare", "192.0.2.1/24");
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    const Setting only{"FI_WEFT_IFACE", "bare"};
    Info info;
    wait_until([&] {
        info = find_info(weft_hints().get());
        CHECK(info != nullptr && info->nic != nullptr);
        return info->nic->link_attr->state != FI_LINK_UP;
    });
    CHECK_EQ(info->nic->link_attr->state, FI_LINK_UNKNOWN);
    CHECK_EQ(info->nic->link_attr->speed, 0);
}

TEST(the_nic_has_the_pci_address_of_its_controller_except_for_mpich)
{
    const Setting tcp{"FI_WEFT_LINKS", "tcp"};
    for (const auto& interface : std::filesystem::directory_iterator{"/sys/class/net"}) {
        const std::filesystem::path controller = controller_of(interface);
        if (controller.empty())
            continue;
        const Setting only{"FI_WEFT_IFACE", interface.path().filename().c_str()};
        const Info hints = weft_hints();
        Info info;
        stderr_of([&] { info = find_info(hints.get()); }); // It may have no address.
        if (info == nullptr)
            continue;

        CHECK_EQ(info->nic->bus_attr->bus_type, FI_BUS_PCI);
        const fi_pci_attr pci = info->nic->bus_attr->attr.pci;
        std::array<char, 32> address{};
        std::snprintf(address.data(), address.size(), "%04x:%02x:%02x.%x", pci.domain_id,
                      pci.bus_id, pci.device_id, pci.function_id);
        CHECK_EQ(controller.filename().native(), address.data());
        CHECK_EQ(contents_of(controller / "vendor"),
                 std::string{info->nic->device_attr->vendor_id} + "\n");

        hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_ASYNC_IOV | FI_RX_CQ_DATA;
        CHECK_EQ(find_info(hints.get())->nic->bus_attr->bus_type, FI_BUS_UNKNOWN);
        return;
    }
    not_applicable("no interface with an address is on a PCI bus");
}

} // namespace weft::test
