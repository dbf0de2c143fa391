#include "worker.h"

#include "cpus.h"

namespace weft::bench {
namespace {

// Sleeps in the kernel for as long as other contestants play.
Message next_order(const Channel& conductor)
{
    while (!conductor.socket().becomes_readable(never)) {
    }
    return conductor.receive();
}

// With manual progress, the partner's last message or completion may still depend on this side.
// The naps leave the core to the conductor.
void progress_until_rest(const Channel& conductor, Player& player)
{
    do
        player.progress();
    while (!conductor.socket().becomes_readable(Clock::now() + std::chrono::microseconds(50)));
    conductor.expect<Rest>();
}

void check_memory(std::uint64_t bytes)
{
    if (bytes > max_memory)
        throw Failure("the memory asked for is beyond weft_bench's limits");
}

void extend(const Channel& conductor, Player& player, const Extension& extension)
{
    check_memory(extension.memory_bytes);
    if (extension.peers > max_peers)
        throw Failure("the crowd asked for is beyond weft_bench's limits");
    const Access own = player.extend(extension);
    conductor.send(own);
    const auto partner = conductor.expect<Access>();
    if (own.offered && partner.offered)
        player.reach(extension.kind(), partner);
    conductor.send(Ready{});
}

void play_turns(const Channel& conductor, Player& player)
{
    for (;;) {
        const Message order = next_order(conductor);
        if (std::holds_alternative<Quit>(order))
            return;
        if (const auto* extension = std::get_if<Extension>(&order)) {
            extend(conductor, player, *extension);
            continue;
        }
        const auto turn = Channel::as<Turn>(order);
        if (!turn.within_limits())
            throw Failure("the turn asked for is beyond weft_bench's limits");
        conductor.send(player.play(turn));
        if (is_solo(turn.pattern))
            Channel::as<Rest>(next_order(conductor));
        else
            progress_until_rest(conductor, player);
    }
}

} // namespace

void work(const Channel& conductor, Role role, std::optional<unsigned> cpu,
          const PlayerFactory& make_player)
{
    // Closed only after a fault is sent, since closing may wait for a partner that is stuck.
    std::unique_ptr<Player> player;
    try {
        if (cpu)
            pin_to(*cpu);
        const auto setup = Channel::as<Setup>(next_order(conductor));
        check_memory(setup.memory_bytes);
        player = make_player(role, setup);
        conductor.send(player->identity());
        player->meet(conductor.expect<Identity>());
        conductor.send(Ready{});

        play_turns(conductor, *player);
        player.reset();
        conductor.send(Ready{});
    } catch (const std::exception& error) {
        conductor.send_fault(error);
        throw;
    }
}

} // namespace weft::bench
