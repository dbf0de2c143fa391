#include "recorded.h"

#include <algorithm>

namespace weft::test {
namespace {

void pass_burst(Endpoint& sender, Endpoint& receiver, fi_addr_t to)
{
    constexpr std::size_t burst = 64;
    constexpr std::size_t size = 5 * KiB; // No two share a packet.
    std::vector<const Op*> sends;
    sends.reserve(burst);
    for (std::size_t message = 0; message < burst; ++message)
        sends.push_back(&sender.send(to, size));
    for (const Op* send : sends)
        check_delivered(*send, receiver.receive(size));
}

bool posts_to_deep_queue(Endpoint& sender, Endpoint& receiver, fi_addr_t to)
{
    const auto requests =
        requests_during([&] { check_delivered(sender.send(to, 8), receiver.receive(8)); });
    const shim::Record record = shim::record();
    return std::ranges::all_of(requests, [&](const shim::Request& request) {
        return record.queue_pairs[request.queue_pair].depth >= deep_queue;
    });
}

} // namespace

RecordedRail::RecordedRail(std::string_view words) : SoftDevices{"net0"}
{
    shim::pretend("record");
    shim::pretend(words);
}

void warm_up(Endpoint& one, fi_addr_t one_address, Endpoint& other, fi_addr_t other_address)
{
    for (int attempt = 0; attempt < 20; ++attempt) {
        pass_burst(one, other, other_address);
        settle();
        if (posts_to_deep_queue(one, other, other_address) &&
            posts_to_deep_queue(other, one, one_address))
            return settle();
        pass_burst(other, one, one_address);
    }
    fail("the stream has not moved to a deep queue pair");
}

std::vector<shim::Request> requests_during(const std::function<void()>& body)
{
    shim::forget_requests();
    body();
    std::vector<shim::Request> requests = shim::record().requests;
    std::erase_if(requests, [](const shim::Request& request) {
        return request.opcode == IBV_WR_BIND_MW || request.opcode == IBV_WR_LOCAL_INV;
    });
    return requests;
}

std::size_t number_of(ibv_wr_opcode opcode, const std::vector<shim::Request>& requests)
{
    return std::ranges::count(requests, opcode, &shim::Request::opcode);
}

std::vector<shim::Registration> registrations_of(ByteView bytes)
{
    std::vector<shim::Registration> found = shim::record().registrations;
    std::erase_if(found, [&](const shim::Registration& one) { return !one.overlaps(bytes); });
    return found;
}

Owned<fid_mr> region_around(const Endpoint& owner, Buffer buffer, std::uint64_t rights)
{
    return open_region(owner.domain(), std::array{iovec{buffer.data(), buffer.size()}}, rights);
}

} // namespace weft::test
