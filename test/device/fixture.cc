#include "fixture.h"

namespace weft::test {

Registered::Registered(Endpoint& owner, ByteView contents, Allocator allocator, CUcontext context)
    : DeviceMemory{contents, allocator, context}, owner_{owner}
{
    static std::atomic<std::uint64_t> next_key{1};
    region = owner.domain().open_device_region(std::array{iovec{data(), size()}}, remote_rights,
                                               next_key++);
}

Op& Registered::send(fi_addr_t to, std::uint64_t tag) const
{
    Op& op = owner_.outgoing(0);
    post([&] { return fi_tsend(owner_.ep(), data(), size(), descriptor(), to, tag, &op); });
    return op;
}

Op& Registered::receive(std::uint64_t tag) const
{
    Op& op = owner_.incoming(0);
    post([&] {
        return fi_trecv(owner_.rx(), data(), size(), descriptor(), FI_ADDR_UNSPEC, tag, 0, &op);
    });
    return op;
}

Op& Registered::write_to(Place place) const
{
    Op& op = owner_.outgoing(0);
    post([&] {
        return fi_write(owner_.ep(), data(), size(), descriptor(), place.peer, place.address,
                        place.key, &op);
    });
    return op;
}

Op& Registered::read_from(Place place) const
{
    Op& op = owner_.incoming(0);
    post([&] {
        return fi_read(owner_.ep(), data(), size(), descriptor(), place.peer, place.address,
                       place.key, &op);
    });
    return op;
}

std::uint64_t bytes_between_devices(const Endpoint& endpoint)
{
    return endpoint.counters().total(Counter::single_copy_bytes);
}

std::optional<StandInCounts> counts_of_stand_in()
{
    if (const auto counts = CUDA(stand_in_counts))
        return counts();
    not_applicable_in_part("only the stand-in counts what weft asks of it");
    return std::nullopt;
}

void need_stand_in(std::string_view reason)
{
    if (!CUDA(stand_in_counts))
        not_applicable(reason);
}

void cause(StandInTrouble trouble)
{
    need_stand_in("only the stand-in fails when it is told to");
    CUDA(stand_in_cause)(trouble);
}

void between_processes(const Side& one, const Side& other, const Options& options)
{
    const auto run = [&](const Side& side, const Channel& channel) {
        Endpoint own{options};
        side(own, connect(own, channel), channel);
        channel.signal();
        channel.await();
    };
    Process child{[&](const Channel& parent) { run(other, parent); }};
    run(one, child);
    child.join();
}

} // namespace weft::test
