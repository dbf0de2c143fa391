// The peers that a node and a service stand for, alone or as the start of a symmetric range.
#pragma once

#include "wire/name.h"

namespace weft {

// An address as text, such as fi_sockaddr_in6://[::1]:80 or weft://10.0.0.1:80.
struct AddressUrl {
    // Empty if it is no such URL.
    static std::optional<AddressUrl> parse(std::string_view text);

    int family;       // AF_UNSPEC if the scheme names none
    std::string node; // either may be empty
    std::string service;
};

class AddressRange {
public:
    // Throws FI_EINVAL if there is no such range. No name is looked up yet. With a null service,
    // the node is a URL with a port.
    AddressRange(const char* node, std::size_t node_count, const char* service,
                 std::size_t service_count, int family);

    std::size_t size() const { return node_count_ * service_count_; }
    // Not reachable if its node or the service is unknown. Quick for indexes in order.
    Name operator[](std::size_t index);

private:
    std::optional<SocketAddress> resolve(std::size_t node) const;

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
