// Private network namespaces, faults in them, and bare sockets on loopback.
#pragma once

#include "pair.h"

namespace weft::test {

// Moves this process, and the children that it then starts, to a host of their own: a network with
// only lo, and a name that does not resolve. Skips the case if that is not allowed.
void enter_private_host();

// The same, but keeping the current link. A private host has no adapter, so for verbs only the
// guest will do, which is one as it stands.
void enter_private_host_with_link();

// These act on the private host, and skip the case where a tool or a kernel module is missing.
std::string configure(const std::string& command); // Returns what it printed.
void set_network_parameter(const std::string& path_in_proc_sys_net, const std::string& value);

// The selectors are in the languages of nft(8) and ss(8).
void drop_tcp_packets(const std::string& selector = "");
void refuse_tcp_packets(const std::string& selector);
void pass_tcp_packets();
std::string list_connections(const std::string& selector = "");

// Aborts this host's end of each connection, which sends the other a reset. Tells if there was one.
bool try_reset_connections(const std::string& selector = "");

// The same, but waits for there to be one: after an earlier reset it may yet have to be made.
void reset_connections(const std::string& selector = "", Where where = {});

// A second private host, for this one to reach.
class OtherHost {
public:
    OtherHost();

    void enter() const;                                  // For good, as a child process does.
    void visit(const std::function<void()>& body) const; // To configure it.

    // A veth pair with this name on both hosts. Returns once it carries packets.
    void lay_wire(const std::string& name = "wire", const std::string& here = "192.0.2.1/24",
                  const std::string& there = "192.0.2.2/24") const;

private:
    Descriptor home_;
    Descriptor network_;
};

// Gives an interface an address that can be used at once, and brings it up.
void add_address(const std::string& interface, const std::string& cidr);
void await_carrier(const std::string& interface);
// An interface that has a carrier, and nobody at its other end.
void add_dead_end(const std::string& interface, const std::string& cidr);

// Leaves two hosts with link-local addresses alone: fe80::1 and fe80::2 on "wire", and before that
// an interface each that leads nowhere. Skips the case without IPv6.
void lay_link_local_wire(const OtherHost& other);

// Like connect(), but the two ends agree on which of them makes the connection.
enum class Role { client, server };
Role opposite(Role role);
fi_addr_t connect_as(Role role, Endpoint& endpoint, const Channel& other);
void for_each_role(const std::function<void(Role role)>& body);

// The TCP port in an endpoint's name, and that name with another.
std::uint16_t port_in(const Name& name);
Name with_port(const Name& name, std::uint16_t port);

// A TCP port on loopback that refuses connections, and that nobody else can take, while this lives.
class ReservedPort {
public:
    ReservedPort();

    const char* service() const { return service_.c_str(); }
    std::uint16_t number() const { return static_cast<std::uint16_t>(std::stoi(service_)); }

protected:
    Descriptor socket_;

private:
    std::string service_;
};

class BareListener : public ReservedPort {
public:
    BareListener();

    bool has_caller() const;
    int accept() const; // Waits for one.
};

// A TCP connection, on loopback or to a private host, for playing what is not weft. Waiting on it
// polls.
class BareSocket {
public:
    explicit BareSocket(std::uint16_t port, const char* host = "127.0.0.1");
    explicit BareSocket(const BareListener& listener) : socket_{listener.accept()} {}

    // What the other end is no longer there to take is lost.
    void send(ByteView bytes) const;
    void send_value(const auto& value) const
    {
        send({reinterpret_cast<const std::uint8_t*>(&value), sizeof value});
    }

    // Whatever has arrived, or null once the other end has hung up.
    std::optional<Bytes> take(std::size_t at_most = 4 * KiB) const;
    Bytes receive(std::size_t size, Where where = {}) const;
    Bytes await_hangup(Where where = {}) const; // Returns what came first.

    void stop_sending() const;
    void reset_when_closed() const;

private:
    Descriptor socket_;
};

// A port that was free a moment ago, and below those that the kernel hands out by itself.
std::string free_port();

bool has_ipv6_loopback();

} // namespace weft::test
