#include "worker.h"

#include "cpus.h"

namespace weft::bench {
namespace {

// Sleeps in the kernel for as long as other contestants run.
Message next_command(const Channel& controller)
{
    while (!controller.socket().becomes_readable(never)) {
    }
    return controller.receive();
}

// With manual progress, the partner's last message or completion may still depend on this side.
// The naps leave the core to the controller.
void progress_until_idle(const Channel& controller, Backend& backend)
{
    do
        backend.progress();
    while (!controller.socket().becomes_readable(Clock::now() + std::chrono::microseconds(50)));
    controller.expect<Idle>();
}

void check_memory(std::uint64_t bytes)
{
    if (bytes > max_memory)
        throw Failure("the memory asked for is beyond weft_bench's limits");
}

void extend(const Channel& controller, Backend& backend, const Extension& extension)
{
    check_memory(extension.memory_bytes);
    if (extension.peers > max_peers)
        throw Failure("the crowd asked for is beyond weft_bench's limits");
    const Access own = backend.extend(extension);
    controller.send(own);
    const auto partner = controller.expect<Access>();
    if (own.offered && partner.offered)
        backend.import_access(extension.kind(), partner);
    controller.send(Ready{});
}

void run_turns(const Channel& controller, Backend& backend)
{
    for (;;) {
        const Message command = next_command(controller);
        if (std::holds_alternative<Quit>(command))
            return;
        if (const auto* extension = std::get_if<Extension>(&command)) {
            extend(controller, backend, *extension);
            continue;
        }
        const auto turn = Channel::as<Turn>(command);
        if (!turn.within_limits())
            throw Failure("the turn asked for is beyond weft_bench's limits");
        controller.send(backend.run_turn(turn));
        if (is_solo(turn.pattern))
            Channel::as<Idle>(next_command(controller));
        else
            progress_until_idle(controller, backend);
    }
}

} // namespace

void work(const Channel& controller, Role role, std::optional<unsigned> cpu,
          const BackendFactory& make_backend)
{
    // Closed only after a fault is sent, since closing may wait for a partner that is stuck.
    std::unique_ptr<Backend> backend;
    try {
        if (cpu)
            pin_to(*cpu);
        const auto setup = Channel::as<Setup>(next_command(controller));
        check_memory(setup.memory_bytes);
        backend = make_backend(role, setup);
        controller.send(backend->identity());
        backend->connect(controller.expect<Identity>());
        controller.send(Ready{});

        run_turns(controller, *backend);
        backend.reset();
        controller.send(Ready{});
    } catch (const std::exception& error) {
        controller.send_fault(error);
        throw;
    }
}

} // namespace weft::bench
