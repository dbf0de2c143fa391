#include "base/os/netlink.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include <functional>

#include "base/os/fd.h"
#include "base/os/no_cancel.h"

namespace weft::netlink {
namespace {

// The kernel never sends more at once.
constexpr std::size_t longest_reply = 32_KiB;

Bytes after(Bytes bytes, std::size_t length)
{
    return bytes.subspan(std::min<std::size_t>(NLMSG_ALIGN(length), bytes.size()));
}

// Empty if there is none of that type.
Bytes attribute(Bytes attributes, unsigned type)
{
    while (attributes.size() >= sizeof(rtattr)) {
        const auto header = load<rtattr>(attributes.data());
        if (header.rta_len < sizeof header || header.rta_len > attributes.size())
            break;
        if ((header.rta_type & NLA_TYPE_MASK) == type)
            return attributes.first(header.rta_len).subspan(sizeof header);
        attributes = after(attributes, header.rta_len);
    }
    return {};
}

unsigned number_in(Bytes value)
{
    return value.size() == sizeof(unsigned) ? load<unsigned>(value.data()) : 0;
}

std::string text_in(Bytes value)
{
    const std::string_view text{reinterpret_cast<const char*>(value.data()), value.size()};
    return std::string{text.substr(0, text.find('\0'))};
}

std::optional<IpAddress> address_in(Bytes value)
{
    return value.size() == 4 || value.size() == 16 ? std::optional{IpAddress{value}} : std::nullopt;
}

// Calls `take` with the fixed part and the attributes of each answer. With a `destination` this
// asks about that, and otherwise for the whole table.
template <class Fixed>
void ask(std::uint16_t type, const Fixed& question, Bytes destination,
         const std::function<void(const Fixed&, Bytes)>& take)
{
    struct Request {
        nlmsghdr header;
        Fixed fixed;
        rtattr attribute;
        std::array<std::byte, 16> value;
    };
    const bool is_dump = destination.empty();
    const auto attribute_size = static_cast<std::uint16_t>(RTA_LENGTH(destination.size()));
    Request request{{}, question, {attribute_size, RTA_DST}, {}};
    request.header.nlmsg_len = offsetof(Request, attribute) + (is_dump ? 0 : attribute_size);
    request.header.nlmsg_type = type;
    request.header.nlmsg_flags = NLM_F_REQUEST | (is_dump ? NLM_F_DUMP : 0);
    std::ranges::copy(destination, request.value.begin());

    const NoCancel no_cancel;
    const Fd kernel =
        Fd::opened_by([] { return socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE); });
    if (!kernel || send(kernel.get(), &request, request.header.nlmsg_len, 0) < 0)
        return;
    std::vector<std::byte> buffer(longest_reply);
    do {
        const ssize_t size =
            TEMP_FAILURE_RETRY(recv(kernel.get(), buffer.data(), buffer.size(), 0));
        if (size <= 0)
            return;
        for (Bytes rest = Bytes{buffer}.first(size); rest.size() >= sizeof(nlmsghdr);) {
            const auto header = load<nlmsghdr>(rest.data());
            if (header.nlmsg_type < NLMSG_MIN_TYPE || header.nlmsg_len > rest.size() ||
                header.nlmsg_len < sizeof header + sizeof(Fixed))
                return; // That is the end, or an error.
            const Bytes body = rest.first(header.nlmsg_len).subspan(sizeof header);
            take(load<Fixed>(body.data()), after(body, sizeof(Fixed)));
            rest = after(rest, header.nlmsg_len);
        }
    } while (is_dump);
}

} // namespace

std::vector<Device> list_devices()
{
    std::vector<Device> devices;
    ask<ifinfomsg>(RTM_GETLINK, {}, {}, [&](const ifinfomsg& link, Bytes attributes) {
        devices.push_back(
            {.index = static_cast<unsigned>(link.ifi_index),
             .name = text_in(attribute(attributes, IFLA_IFNAME)),
             .kind = text_in(attribute(attribute(attributes, IFLA_LINKINFO), IFLA_INFO_KIND)),
             .master = number_in(attribute(attributes, IFLA_MASTER))});
    });
    return devices;
}

// Asks for the way to a reserved address that no network has, since the table may be huge and
// policy rules may override it. No packet is sent.
std::optional<DefaultRoute> default_route(int family)
{
    const IpAddress nowhere = IpAddress::parse(family == AF_INET ? "192.0.0.8" : "3fff::1").value();
    rtmsg question{};
    question.rtm_family = family;
    question.rtm_dst_len = 8 * nowhere.raw().size();
    std::optional<DefaultRoute> found;
    ask<rtmsg>(RTM_GETROUTE, question, nowhere.raw(), [&](const rtmsg& route, Bytes attributes) {
        if (route.rtm_type == RTN_UNICAST)
            found = {number_in(attribute(attributes, RTA_OIF)),
                     address_in(attribute(attributes, RTA_PREFSRC))};
    });
    return found;
}

std::vector<IpAddress> list_neighbours()
{
    constexpr unsigned answered = NUD_REACHABLE | NUD_STALE | NUD_DELAY | NUD_PROBE | NUD_PERMANENT;
    ndmsg question{};
    question.ndm_family = AF_INET6;
    std::vector<IpAddress> found;
    ask<ndmsg>(RTM_GETNEIGH, question, {}, [&](const ndmsg& neighbour, Bytes attributes) {
        const std::optional<IpAddress> ip = address_in(attribute(attributes, NDA_DST));
        if (ip && ip->needs_scope() && (neighbour.ndm_state & answered))
            found.push_back(ip->with_scope(neighbour.ndm_ifindex));
    });
    return found;
}

} // namespace weft::netlink
