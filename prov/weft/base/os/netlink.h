// What getifaddrs does not tell of this network namespace. /sys would show the namespace in which
// it was mounted. These are hints, so each is empty where the kernel does not answer.
#pragma once

#include <vector>

#include "base/os/ip_address.h"

namespace weft::netlink {

struct Device {
    unsigned index = 0;
    std::string name{};
    std::string kind{};  // as in "ip link add type KIND", and empty for hardware
    unsigned master = 0; // the bridge or bond that it is a port of
};

std::vector<Device> list_devices();

struct DefaultRoute {
    unsigned device = 0;
    std::optional<IpAddress> source{};
};

std::optional<DefaultRoute> default_route(int family);

// The link-local addresses that have answered neighbour discovery, each with its scope.
std::vector<IpAddress> list_neighbours();

} // namespace weft::netlink
