#include "crowd.h"

#include "cli/units.h"
#include "endpoint.h"

#include <arpa/inet.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>

namespace weft::bench {
namespace {

// On loopback, so that even a provider that greets what is inserted stays on this host.
constexpr std::uint32_t first_host = 127U << 24 | 64U << 16;
constexpr std::uint16_t first_port = 20'000;
constexpr std::size_t peers_per_host = 64;

double resident_bytes()
{
    std::ifstream sizes("/proc/self/statm");
    double mapped_pages = 0;
    double resident_pages = 0;
    if (!(sizes >> mapped_pages >> resident_pages))
        throw Failure("cannot read /proc/self/statm");
    return resident_pages * static_cast<double>(sysconf(_SC_PAGESIZE));
}

// Adds what the action takes to the total.
void meter(Timing& total, const std::function<void()>& action)
{
    malloc_trim(0); // Or the action would reuse what is resident from an earlier turn.
    const double before = resident_bytes();
    const auto start = Clock::now();
    action();
    total.median_ns += static_cast<double>(Duration(Clock::now() - start).count());
    total.resident_bytes += resident_bytes() - before;
}

} // namespace

Crowd::Crowd(std::size_t peers) : addresses_(peers), handles_(peers, FI_ADDR_NOTAVAIL)
{
    for (std::size_t peer = 0; peer < peers; ++peer) {
        addresses_[peer].sin_family = AF_INET;
        addresses_[peer].sin_addr.s_addr = htonl(first_host + peer / peers_per_host);
        addresses_[peer].sin_port = htons(first_port + peer % peers_per_host);
    }
}

bool Crowd::insert(fid_av& av, Capability capability)
{
    const std::size_t peers = addresses_.size();
    int result = 0;
    if (capability == Capability::ranges) {
        const std::size_t rest = peers % peers_per_host; // They are on a last host of their own.
        result = insert_range(av, 0, peers / peers_per_host, peers_per_host);
        if (result >= 0) {
            const int last = insert_range(av, peers - rest, 1, rest);
            result = last < 0 ? last : result + last;
        }
    } else if (peers > 0) {
        result = fi_av_insert(&av, addresses_.data(), peers, handles_.data(), 0, nullptr);
    }
    if (result == -FI_ENOSYS)
        return false;
    if (result != static_cast<int>(peers))
        throw_error(result < 0 ? result : -FI_EADDRNOTAVAIL, "insert all the peers");
    return true;
}

int Crowd::insert_range(fid_av& av, std::size_t first, std::size_t hosts, std::size_t ports)
{
    if (hosts * ports == 0)
        return 0;
    std::array<char, INET_ADDRSTRLEN> node{};
    inet_ntop(AF_INET, &addresses_[first].sin_addr, node.data(), node.size());
    return fi_av_insertsym(&av, node.data(), hosts, std::to_string(first_port).c_str(), ports,
                           &handles_[first], 0, nullptr);
}

void Crowd::verify(fid_av& av) const
{
    // From the last one down, by a prime, which meets every port.
    for (auto peer = std::ssize(addresses_) - 1; peer >= 0; peer -= 997) {
        sockaddr_in found{};
        std::size_t length = sizeof found;
        check(fi_av_lookup(&av, handles_[peer], &found, &length), "look up a peer");
        if (found.sin_addr.s_addr != addresses_[peer].sin_addr.s_addr ||
            found.sin_port != addresses_[peer].sin_port)
            throw Failure(Status::corrupt, "peer " + std::to_string(peer) + " has a wrong address");
    }
}

Timing time_insertion(Info info, const Setup& setup, const Turn& turn)
{
    const Capability capability = capability_for(turn.pattern);
    Crowd crowd(turn.peers);
    Timing total;
    std::shared_ptr<Domain> domain;
    // A provider may do the work as soon as it is told how many will come.
    meter(total,
          [&] { domain = std::make_shared<Domain>(std::move(info), capability, turn.peers); });
    const Endpoint endpoint(domain, setup);
    meter(total, [&] {
        if (!crowd.insert(*domain->av, capability))
            throw_error(-FI_ENOSYS, "insert the peers");
    });
    crowd.verify(*domain->av);

    const auto peers = static_cast<double>(turn.peers);
    return {total.median_ns / peers, total.median_ns / peers, total.resident_bytes / peers};
}

} // namespace weft::bench
