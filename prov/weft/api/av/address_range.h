// The peers that a node and a service stand for, alone or as the start of a symmetric range.
#pragma once

#include <rdma/fi_errno.h>

#include <charconv>
#include <climits>

#include "base/error.h"
#include "base/log.h"
#include "wire/name.h"

namespace weft {

// An address as text, such as fi_sockaddr_in6://[::1]:80 or weft://10.0.0.1:80.
struct AddressUrl {
    // Empty if it is no such URL.
    // fi_getinfo(3) has the form, under FI_ADDR_STR.
    static std::optional<AddressUrl> parse(std::string_view text)
    {
        const std::string_view scheme = text.substr(0, text.find("://"));
        const int family = scheme == "fi_sockaddr_in"    ? AF_INET
                           : scheme == "fi_sockaddr_in6" ? AF_INET6
                                                         : AF_UNSPEC;
        if (scheme == text || (family == AF_UNSPEC && scheme != "fi_sockaddr" &&
                               scheme != "fi_sockaddr_ip" && scheme != "weft"))
            return std::nullopt;
        text.remove_prefix(scheme.size() + 3);
        text = text.substr(0, text.find_first_of("/?"));

        const std::size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
        std::string_view node = text.substr(0, colon);
        if (node.starts_with('[') && node.ends_with(']'))
            node = node.substr(1, node.size() - 2);
        return AddressUrl{family, std::string{node},
                          std::string{colon < text.size() ? text.substr(colon + 1) : ""}};
    }

    int family;       // AF_UNSPEC if the scheme names none
    std::string node; // either may be empty
    std::string service;
};

class AddressRange {
public:
    // Throws FI_EINVAL if there is no such range. No name is looked up yet. With a null service,
    // the node is a URL with a port.
    AddressRange(const char* node, std::size_t node_count, const char* service,
                 std::size_t service_count, int family)
        : node_(node ? node : ""), service_(service ? service : ""), node_count_(node_count),
          service_count_(service_count), family_(family)
    {
        if (!node || node_count > INT_MAX / std::max<std::size_t>(service_count, 1))
            throw Error(FI_EINVAL, "a range needs a node, and has at most ", INT_MAX, " addresses");
        if (!service) {
            const std::optional<AddressUrl> url = AddressUrl::parse(node);
            if (!url || url->service.empty())
                throw Error(FI_EINVAL, "'", printable(node),
                            "' has no service, and is no address's URL");
            node_ = url->node;
            service_ = url->service;
        }
        first_ip_ = IpAddress::parse(node_);
        suffix_at_ = node_.find_last_not_of("0123456789") + 1;
        if (node_count > 1 && !first_ip_ &&
            (!parse_whole(node_.substr(suffix_at_), first_suffix_) ||
             first_suffix_ > UINT64_MAX - node_count))
            throw Error(FI_EINVAL, "'", printable(node_),
                        "' does not end in a number to count from");
        if (node_count > 1 && first_ip_ && !first_ip_->plus(node_count - 1))
            throw Error(FI_EINVAL, "there are not ", node_count, " addresses from ", node_, " on");
        if (!parse_whole(service_, first_port_))
            first_port_ = 0;
        if (service_count > 1 && service_count - 1 > std::size_t{UINT16_MAX} - first_port_) {
            throw Error(FI_EINVAL, "there are not ", service_count, " ports from ",
                        printable(service_), " on");
        }
    }

    std::size_t size() const { return node_count_ * service_count_; }

    // Not reachable if its node or the service is unknown. Quick for indexes in order.
    Name operator[](std::size_t index)
    {
        if (const std::size_t node = index / service_count_; node != current_node_) {
            const std::optional<SocketAddress> address = resolve(node);
            current_ = address ? Name::of(*address) : Name{.host = {}};
            current_node_ = node;
        }
        Name name = current_;
        const std::size_t port = name.port + index % service_count_;
        name.port = port <= UINT16_MAX ? port : 0;
        return name;
    }

private:
    template <class Number>
    static bool parse_whole(std::string_view text, Number& number)
    {
        const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
        return error == std::errc{} && end == text.end();
    }

    std::optional<SocketAddress> resolve(std::size_t node) const
    {
        std::string text = node_;
        if (first_ip_) {
            const IpAddress ip = first_ip_->plus(node).value();
            if (first_port_ != 0 && (family_ == AF_UNSPEC || family_ == ip.family()))
                return SocketAddress{ip, first_port_};
            text = ip.text();
        } else if (node > 0) {
            const std::string number = concat(first_suffix_ + node);
            const std::size_t width = std::max(node_.size() - suffix_at_, number.size());
            text = concat(node_.substr(0, suffix_at_), std::string(width - number.size(), '0'),
                          number);
        }
        try {
            return SocketAddress::resolve(text.c_str(), service_.c_str(), family_, false);
        } catch (const Error& error) {
            log::warn(concat("cannot resolve ", error.what()));
            return std::nullopt;
        }
    }

    std::string node_;
    std::string service_;
    std::size_t node_count_;
    std::size_t service_count_;
    int family_;
    std::optional<IpAddress> first_ip_;
    std::uint16_t first_port_ = 0; // if the service is a number
    std::size_t suffix_at_ = 0;    // in a host's name
    std::uint64_t first_suffix_ = 0;
    std::size_t current_node_ = SIZE_MAX;
    Name current_;
};

} // namespace weft
