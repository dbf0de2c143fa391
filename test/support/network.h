// Private network namespaces, and ports on loopback.
#pragma once

#include "process.h"

namespace weft::test {

// Moves this process, and the children that it then starts, to a host of their own: a network with
// only lo, and a name that does not resolve. Skips the case if that is not allowed.
void enter_private_host();

// These change the network of the private host, and skip the case where a tool or a kernel module
// is missing.
void drop_tcp_packets();
void pass_tcp_packets();

// Joins this private host to another by a veth pair, with the interface "wire" on each side. Each
// side then takes its address, which returns once both have.
void lay_wire_to(const Process& other_host);
void take_wire_address(const char* cidr);

// A TCP port on loopback that refuses connections, and that nobody else can take, while this lives.
class ReservedPort {
public:
    ReservedPort();

    const char* service() const { return service_.c_str(); }

private:
    Descriptor socket_;
    std::string service_;
};

// A port that was free a moment ago.
std::string free_port();

bool has_ipv6_loopback();

} // namespace weft::test
