#include "silent_peers.h"

#include <sys/resource.h>

namespace weft::bench {
namespace {

void allow_many_descriptors()
{
    rlimit limit{};
    check_system(getrlimit(RLIMIT_NOFILE, &limit), "read the limit on descriptors");
    limit.rlim_cur = limit.rlim_max;
    check_system(setrlimit(RLIMIT_NOFILE, &limit), "raise the limit on descriptors");
}

void greet(Endpoint& from, Endpoint& to)
{
    const auto empty_transfer = [](Endpoint& endpoint) -> Transfer& {
        endpoint.arena().reset();
        Transfer& transfer = endpoint.arena().take<Transfer>(1).front();
        transfer.add_part({});
        return transfer;
    };
    Transfer& sent = empty_transfer(from);
    Transfer& received = empty_transfer(to);
    to.receive(received, 0);
    for (bool is_accepted = false; !is_accepted || sent.pending || received.pending;) {
        is_accepted = is_accepted || from.try_send(sent, 0);
        from.progress();
        to.progress();
    }
}

} // namespace

SilentPeers::SilentPeers(Endpoint& host, std::size_t peers, Setup setup)
{
    if (peers > max_silent_peers)
        throw Failure("the silent peers asked for are beyond weft_bench's limits");
    allow_many_descriptors();
    setup.memory_bytes = page_bytes;
    while (peers_.size() < peers) {
        Endpoint& peer = peers_.emplace_back(
            std::make_shared<Domain>(duplicate(host.domain().info.get()), Capability::silent),
            setup);
        peer.insert_partner(host.name());
        host.insert_partner(peer.name());
        greet(peer, host);
        greet(host, peer);
    }
}

} // namespace weft::bench
