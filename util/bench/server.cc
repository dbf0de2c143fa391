#include "server.h"

#include "cli/text.h"
#include "fabric_backend.h"
#include "process.h"
#include "worker.h"

#include <list>
#include <thread>

namespace weft::bench {
namespace {

void check_hello(const Hello& hello, const Options& options, std::size_t next_contestant)
{
    if (hello.version != protocol_version)
        throw Failure(Status::usage, "the two hosts run different versions of weft_bench");
    if (hello.providers != options.providers())
        throw Failure(Status::usage, "the server was started for \"" + options.providers() +
                                         "\", but the client for \"" + hello.providers + '"');
    if (hello.contestant != next_contestant)
        throw Failure("the server is busy with another client");
}

// One connection for each contestant. Only the first may take as long as it likes.
std::vector<Channel> admit_client(const Options& options)
{
    const Socket listener = Socket::listen(*options.listen);
    tell_user("listening on " + listener.local_address().text());

    std::vector<Channel> channels;
    Deadline deadline = never;
    while (channels.size() < options.contestants.size()) {
        if (!listener.becomes_readable(deadline) || Clock::now() > deadline)
            throw Failure("the client stopped before it had connected every contestant");
        Channel caller(listener.accept(deadline), options.timeout);
        try {
            // A client speaks at once, and a silent stranger must not keep it waiting.
            if (!caller.socket().becomes_readable(Clock::now() + std::chrono::seconds(2)))
                throw Failure("it said nothing");
            check_hello(caller.expect<Hello>(), options, channels.size());
            caller.send(Ready{});
        } catch (const Failure& failure) {
            caller.send_fault(failure);
            tell_user(failure.about("refused a connection").what());
            continue;
        }
        channels.push_back(std::move(caller));
        deadline = Clock::now() + options.timeout;
    }
    return channels;
}

Status follow(const Channel& client, const Contestant& contestant, const Options& options)
{
    try {
        const std::string source = options.source.value_or(client.socket().local_address().host);
        work(client, Role::follower, options.cpus.follower,
             fabric_backend(contestant, source, options.cpus));
        return Status::success;
    } catch (const std::exception& error) {
        tell_user(contestant.label + ": " + error.what());
        return status_of(error);
    }
}

void supervise(std::list<Process>& followers, const std::vector<Channel>& channels,
               Duration timeout)
{
    // Seldom, since each look takes the core from a follower.
    constexpr auto interval = std::chrono::milliseconds(100);
    while (!followers.empty()) {
        std::this_thread::sleep_for(interval);
        followers.remove_if([](Process& follower) {
            const bool ended = follower.ends_by(Clock::now());
            follower.check_exit();
            return ended;
        });
        const auto silent = [timeout](const Channel& channel) {
            return channel.socket().silence() > timeout;
        };
        if (!followers.empty() && std::ranges::all_of(channels, silent))
            throw Failure("the client has been silent for " + format_duration(timeout));
    }
}

} // namespace

void serve(const Options& options)
{
    const std::vector<Channel> channels = admit_client(options);
    std::list<Process> followers;
    for (std::size_t index = 0; index < channels.size(); ++index)
        followers.emplace_back(
            [&] { return follow(channels[index], options.contestants[index], options); });
    supervise(followers, channels, options.timeout);
}

} // namespace weft::bench
