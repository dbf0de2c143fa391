#include "api/adapters.h"

#include <charconv>

#include "api/entry.h"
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
        if (error != std::errc{})
            return {};
        address.remove_prefix(std::min<std::size_t>(end + 1 - address.begin(), address.size()));
    }
    return {FI_BUS_PCI,
            {{static_cast<std::uint16_t>(parts[0]), static_cast<std::uint8_t>(parts[1]),
              static_cast<std::uint8_t>(parts[2]), static_cast<std::uint8_t>(parts[3])}}};
}

// Plain data, which a forked child may copy and free like the rest of an fi_info.
class Nic : public fid_nic, NonMovable {
public:
    explicit Nic(const verbs::Adapter& adapter)
        : fid_nic{{FI_CLASS_NIC, nullptr, &operations}, &device_, &bus_, &link_, nullptr},
          adapter_(adapter), device_{adapter_.device.data(), part_.data(),
                                     revision_.data(),       vendor_.data(),
                                     adapter_.driver.data(), adapter_.firmware.data()},
          bus_(bus_at(adapter.pci_address)), link_{address_.data(), adapter.mtu,
                                                   adapter.bits_per_second, FI_LINK_UP,
                                                   network_.data()}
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
        *static_cast<fid_nic**>(argument) = new Nic{of(handle).adapter_};
        return 0;
    }

    // fi_tostr calls it in the middle of an fi_info, so it appends.
    static int append_text(const struct fid* handle, char* text, std::size_t size)
    {
        const Nic& nic = of(handle);
        const verbs::Adapter& adapter = nic.adapter_;
        std::string lines = "    nic:\n";
        for (const auto& [field, value] :
             std::initializer_list<std::pair<const char*, std::string>>{
                 {"name", adapter.device},
                 {"device_id", nic.part_},
                 {"vendor_id", nic.vendor_},
                 {"driver", adapter.driver},
                 {"firmware", adapter.firmware},
                 {"pci", adapter.pci_address},
                 {"address", nic.address_},
                 {"mtu", concat(adapter.mtu)},
                 {"speed", concat(adapter.bits_per_second)},
                 {"network_type", nic.network_}})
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

    verbs::Adapter adapter_;
    std::string part_ = short_hex(adapter_.part_id);
    std::string revision_ = concat(adapter_.revision);
    std::string vendor_ = short_hex(adapter_.vendor_id);
    std::string address_ = adapter_.address.ip.text();
    std::string network_ = adapter_.is_infiniband ? "InfiniBand" : "Ethernet";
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

fid_nic* describe_nic(const verbs::Adapter& adapter)
{
    return new Nic{adapter};
}

} // namespace weft
