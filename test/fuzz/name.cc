// Addresses as applications pass them on: weft's own names, socket addresses, and text.
#include "cm/peers/address_format.h"
#include "fuzz/target.h"

namespace weft::fuzz {
namespace {

void check_address(const IpAddress& address)
{
    CHECK(IpAddress::parse(address.text()) == address);
    CHECK(address.is_within(address, 8 * address.raw().size()));
    const SocketAddress place{address.with_scope(7), 4000};
    const SocketAddress again = SocketAddress::from_native(place.native().get()).value();
    CHECK(again.ip == place.ip && again.port == place.port);
}

void check_name(const AddressFormat& format, const Name& name, std::size_t room)
{
    const std::vector<IpAddress> addresses = name.host.addresses();
    const Host repacked = Host::of(addresses);
    CHECK(repacked.is_valid() && repacked.is_complete() && repacked.addresses() == addresses);
    CHECK_EQ(name.host.is_empty(), addresses.empty());
    CHECK(addresses.empty() || name.host.first_address() == addresses.front());
    const std::string text = name.text();
    for (const IpAddress& address : addresses) {
        CHECK_EQ(address.scope(), 0); // A peer cannot choose the interface.
        check_address(address);
        CHECK_CONTAINS(text, address.text());
    }
    if (name.has_secret())
        CHECK_CONTAINS(text, hex(name.key()));
    else if (name.is_reachable())
        CHECK(name.key() == key_of({addresses.front(), name.port}));

    ByteVector whole(format.size());
    ByteVector part(room);
    CHECK_EQ(format.encode(name, whole), whole.size());
    CHECK_EQ(format.encode(name, part), whole.size());
    CHECK(std::equal(whole.data(), whole.data() + std::min(room, whole.size()), part.data()));
    const Name again = format.decode(whole.data()).value();
    CHECK(again.port == name.port && again.secret == name.secret);
    // An IPv4 address that came in IPv6's clothes is not given back in them.
    CHECK(again.host == name.host || (format.family() == AF_INET6 && addresses.size() == 1 &&
                                      addresses.front().family() == AF_INET));
}

} // namespace

std::vector<ByteVector> seeds()
{
    std::vector<ByteVector> all;
    const auto add = [&](std::uint8_t format, Bytes address) {
        const auto size = static_cast<std::uint8_t>(address.size());
        all.push_back(join(format, size, ByteVector(address.begin(), address.end())));
    };
    std::vector<IpAddress> addresses;
    // Names get addresses of every length, and in the end one too many.
    for (const std::string text :
         {"fd00::1", "fd00::2", "10.1.2.3", "fe80::1", "::ffff:127.0.0.1", "fd01::1"}) {
        if (text == "10.1.2.3")
            addresses.pop_back();
        addresses.push_back(IpAddress::parse(text).value());
        const NativeAddress native = SocketAddress{addresses.back(), 4000}.native();
        add(FI_SOCKADDR, {reinterpret_cast<const std::byte*>(native.get()), native.size});
        add(FI_FORMAT_UNSPEC, std::as_bytes(std::span{text}));
        Name name{.host = Host::of(addresses), .port = 4000};
        add(FI_FORMAT_UNSPEC, bytes_of(name));
        name.secret.fill(std::byte{7});
        add(FI_FORMAT_UNSPEC, bytes_of(name));
    }
    return all;
}

// A format, a length, and an address. The address is also the sample that may settle the format.
void try_input(Input input)
{
    fi_info info{};
    info.addr_format = input.take<std::uint8_t>();
    const std::size_t size = input.take<std::uint8_t>();
    ByteVector sample = Input{input}.take_up_to(size);
    info.dest_addr = sample.data();
    info.dest_addrlen = sample.size();

    const std::string text(reinterpret_cast<const char*>(sample.data()), sample.size());
    if (const std::optional<IpAddress> address = IpAddress::parse(text))
        check_address(*address);
    if (const std::optional<AddressFormat> format = AddressFormat::of(info)) {
        if (const auto name = format->decode(input.take_exactly(format->size()).data()))
            check_name(*format, *name, size);
    }
}

} // namespace weft::fuzz
