#include "cm/peers/address_format.h"

#include <rdma/fi_errno.h>

#include "base/error.h"
#include "base/fi_compat.h"

#include <algorithm>

namespace weft {

std::optional<AddressFormat> AddressFormat::of(const fi_info& info)
{
    const void* sample = info.src_addr ? info.src_addr : info.dest_addr;
    const std::size_t size = info.src_addr ? info.src_addrlen : info.dest_addrlen;
    // A name may come with the size of its buffer, such as FI_NAME_MAX.
    const bool is_socket_address = sample && size >= sizeof(sockaddr_in) && size != sizeof(Name) &&
                                   (size < sizeof(Name) || !Name::decode(sample));
    const bool is_v6 = is_socket_address && load<sa_family_t>(sample) == AF_INET6;
    switch (info.addr_format) {
    case FI_FORMAT_UNSPEC:
        if (!is_socket_address)
            return AddressFormat{AF_UNSPEC};
        [[fallthrough]];
    case FI_SOCKADDR:
    case compat::sockaddr_ip:
        return AddressFormat{is_v6 ? AF_INET6 : AF_INET};
    case FI_SOCKADDR_IN:
        return AddressFormat{AF_INET};
    case FI_SOCKADDR_IN6:
        return AddressFormat{AF_INET6};
    default:
        return std::nullopt;
    }
}

AddressFormat AddressFormat::require(const fi_info& info)
{
    if (const auto format = of(info))
        return *format;
    throw Error(FI_EINVAL, "addr_format ", info.addr_format, " is not one that weft offers");
}

std::uint32_t AddressFormat::code() const
{
    if (family_ == AF_UNSPEC)
        return FI_FORMAT_UNSPEC;
    return family_ == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
}

std::size_t AddressFormat::size() const
{
    if (family_ == AF_UNSPEC)
        return sizeof(Name);
    return family_ == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
}

std::optional<Name> AddressFormat::decode(const void* address) const
{
    if (family_ == AF_UNSPEC)
        return Name::decode(address);
    if (load<sa_family_t>(address) != family_)
        return std::nullopt;
    return Name::of(SocketAddress::from_native(address).value());
}

void AddressFormat::put(const Name& name, void*& address, std::size_t& size) const
{
    std::free(address);
    address = std::malloc(this->size());
    if (!address)
        throw std::bad_alloc{};
    size = encode(name, {static_cast<std::byte*>(address), this->size()});
}

int AddressFormat::copy_out(const Name& name, void* into, std::size_t* size) const
{
    if (!size)
        return -FI_EINVAL;
    const std::size_t room = into ? *size : 0;
    *size = encode(name, {static_cast<std::byte*>(into), room});
    return room < *size ? -FI_ETOOSMALL : 0;
}

std::size_t AddressFormat::encode(const Name& name, MutableBytes into) const
{
    NativeAddress native;
    const void* encoded = &name;
    if (family_ != AF_UNSPEC) {
        const std::vector<IpAddress> addresses = name.host.addresses();
        const auto first =
            std::ranges::find_if(addresses, [&](const auto& ip) { return ip.family() == family_; });
        native =
            SocketAddress{first == addresses.end() ? IpAddress::any(family_) : *first, name.port}
                .native();
        encoded = native.get();
    }
    copy_bytes(into.data(), encoded, std::min(into.size(), size()));
    return size();
}

} // namespace weft
