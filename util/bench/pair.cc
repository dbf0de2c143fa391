#include "pair.h"

#include "fabric_backend.h"
#include "worker.h"

#include <unistd.h>

namespace weft::bench {

// Runs `action` on the side's channel, and blames the side if it fails.
template <typename Action>
void Pair::with_side(Side& side, Action action)
{
    try {
        try {
            action(*side.channel);
        } catch (const Disconnected&) {
            // How the process ended says more than that its socket closed.
            if (side.process && side.process->ends_by(Clock::now() + std::chrono::seconds(1)))
                side.process->check_exit();
            throw;
        }
    } catch (const Failure& failure) {
        throw failure.about(side.name);
    }
}

// Listens to both at once: when one side fails, the other usually spins for ever.
template <typename Answer>
std::array<Answer, 2> Pair::answers()
{
    const Deadline deadline = Clock::now() + timeout_;
    std::array<Answer, 2> answers;
    std::array watched{pollfd{sides_[0].channel->socket().fd(), POLLIN, 0},
                       pollfd{sides_[1].channel->socket().fd(), POLLIN, 0}};
    while (watched[0].fd >= 0 || watched[1].fd >= 0) {
        if (!poll_until(watched, deadline))
            throw Failure("not finished after " + format_duration(timeout_) +
                          "; a process or the provider is stuck, or --timeout is too short");
        for (std::size_t side = 0; side < sides_.size(); ++side) {
            if (watched[side].revents == 0)
                continue;
            with_side(sides_[side],
                      [&](const Channel& channel) { answers[side] = channel.expect<Answer>(); });
            watched[side].fd = -1;
        }
    }
    return answers;
}

// Hands each side the other's answer.
template <typename Answer>
std::array<Answer, 2> Pair::swap_answers()
{
    std::array<Answer, 2> given = answers<Answer>();
    with_side(sides_[0], [&](const Channel& leader) { leader.send(given[1]); });
    with_side(sides_[1], [&](const Channel& follower) { follower.send(given[0]); });
    answers<Ready>();
    return given;
}

Pair::Pair(const Options& options, std::size_t contestant) : timeout_(options.timeout)
{
    const Contestant& entrant = options.contestants[contestant];
    auto& [leader, follower] = sides_;
    leader.name = "leader";
    follower.name = options.connect ? "server" : "follower";

    if (!entrant.command.empty()) {
        launch(entrant.command, options.source.value_or("any"));
        return;
    }

    std::string source = "127.0.0.1";
    if (options.connect) {
        follower.channel.emplace(Socket::connect(*options.connect, Clock::now() + timeout_),
                                 timeout_);
        with_side(follower, [&](const Channel& server) {
            server.send(Hello{.providers = options.providers(), .contestant = contestant});
            server.expect<Ready>();
        });
        source = follower.channel->socket().local_address().host;
    }

    const BackendFactory make_backend =
        entrant.floor ? entrant.floor->prepare()
                      : fabric_backend(entrant, options.source.value_or(source), options.cpus);
    start(leader, Role::leader, options.cpus.leader, make_backend);
    if (!options.connect)
        start(follower, Role::follower, options.cpus.follower, make_backend);
}

void Pair::launch(const std::string& command, const std::string& source)
{
    const Socket listener = Socket::listen({source == "any" ? "127.0.0.1" : source, 0});
    Process& launcher = sides_[0].process.emplace([&] {
        setenv(controller_variable, listener.local_address().text().c_str(), 1);
        dup2(STDERR_FILENO, STDOUT_FILENO); // What it prints must not get into the report.
        execl("/bin/sh", "sh", "-c", ("exec env " + command).c_str(), nullptr);
        return Status::unavailable;
    });
    const Deadline deadline = Clock::now() + timeout_;
    while (!sides_[0].channel || !sides_[1].channel) {
        if (launcher.ends_by(Clock::now()) || Clock::now() > deadline) {
            launcher.check_exit();
            throw Failure("its command did not start two ranks of weft_bench's MPI player");
        }
        if (!listener.becomes_readable(Clock::now() + std::chrono::milliseconds(20)))
            continue;
        Channel rank(listener.accept(deadline), timeout_);
        const auto hello = rank.expect<Hello>();
        if (hello.version != protocol_version || hello.contestant >= sides_.size() ||
            sides_[hello.contestant].channel)
            throw Failure("its command must start exactly two ranks, of this version's MPI player");
        rank.send(Ready{});
        sides_[hello.contestant].channel.emplace(std::move(rank));
    }
}

void Pair::start(Side& side, Role role, unsigned cpu, const BackendFactory& make_backend)
{
    std::pair<Socket, Socket> ends = Socket::local_pair();
    side.channel.emplace(std::move(ends.first), timeout_);
    const Channel controller(std::move(ends.second), timeout_);
    side.process.emplace([&] {
        try {
            work(controller, role, cpu, make_backend);
            return Status::success;
        } catch (const std::exception& error) {
            return status_of(error); // The controller has been told, and tells the user.
        }
    });
}

void Pair::tell_both(const Message& message)
{
    for (Side& side : sides_)
        with_side(side, [&](const Channel& channel) { channel.send(message); });
}

Identity Pair::open(const Setup& setup)
{
    tell_both(setup);
    return swap_answers<Identity>()[0];
}

bool Pair::extend(const Extension& extension)
{
    tell_both(extension);
    return std::ranges::all_of(swap_answers<Access>(), &Access::offered);
}

Timing Pair::run_turn(const Turn& turn)
{
    tell_both(turn);
    const Timing timing = answers<Timing>()[0];
    tell_both(Idle{});
    return timing;
}

void Pair::close()
{
    tell_both(Quit{});
    answers<Ready>();
    for (Side& side : sides_) {
        if (!side.process)
            continue;
        if (!side.process->ends_by(Clock::now() + timeout_))
            throw Failure(side.name + ": did not exit");
        side.process->check_exit();
    }
}

} // namespace weft::bench
