#include "floors.h"

#include "arena.h"
#include "cli/socket.h"
#include "payload.h"
#include "stopwatch.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <atomic>

namespace weft::bench {
namespace {

// The same lap as a provider's, with the clock read while the ping is in flight.
template <typename Send, typename Receive>
Timing ping_pong(Role role, const Turn& turn, Send send, Receive receive)
{
    const std::uint64_t laps = turn.laps_with_warm_up();
    if (role == Role::follower) {
        for (std::uint64_t lap = 0; lap < laps; ++lap) {
            receive();
            send();
        }
        return {};
    }
    Stopwatch stopwatch(turn);
    for (std::uint64_t lap = 0; lap < laps; ++lap) {
        send();
        stopwatch.mark(lap);
        receive();
    }
    return stopwatch.timing();
}

// Each side writes a counter in a cache line that the other spins on.
class LineBackend final : public Backend {
public:
    static BackendFactory prepare()
    {
        auto shared =
            std::make_shared<Arena>(pair_count * sizeof(LinePair), Arena::Sharing::with_children);
        return [shared, pairs = shared->take<LinePair>(pair_count)](Role role, const Setup&) {
            return std::make_unique<LineBackend>(role, pairs);
        };
    }

    // Two lines wide, because processors prefetch lines in pairs.
    struct alignas(2 * cache_line_bytes) Line {
        std::atomic<std::uint64_t> messages{0};
    };
    struct LinePair {
        Line ping;
        Line pong;
    };

    LineBackend(Role role, std::span<LinePair> pairs) : role_(role), pairs_(pairs) {}

    Timing run_turn(const Turn& turn) override
    {
        // A line's address decides which slice of the cache serves it, so no one line is typical.
        LinePair& lines = pairs_[turn.seed % pairs_.size()];
        auto& mine = (role_ == Role::leader ? lines.ping : lines.pong).messages;
        auto& theirs = (role_ == Role::leader ? lines.pong : lines.ping).messages;
        std::uint64_t sent = mine.load();
        std::uint64_t received = sent;
        return ping_pong(
            role_, turn, [&] { mine.store(++sent, std::memory_order_release); },
            [&] {
                while (theirs.load(std::memory_order_acquire) == received) {
                }
                ++received;
            });
    }

private:
    static constexpr std::size_t pair_count = 64;

    Role role_;
    std::span<LinePair> pairs_;
};

// A source that holds a turn's payload, and a target that must hold it afterwards.
struct CopyBuffers {
    explicit CopyBuffers(const Turn& turn)
        : seed(turn.seed), arena(2 * (turn.message_bytes() + page_bytes)),
          source(arena.take<std::byte>(turn.message_bytes())),
          target(arena.take<std::byte>(turn.message_bytes()))
    {
        write_payload(source, seed);
        poison_payload(target, seed);
    }

    void verify() const { verify_payload(target, seed, "payload"); }

    std::uint64_t seed;
    Arena arena;
    std::span<std::byte> source;
    std::span<std::byte> target;
};

// Spins on send and recv over a loopback TCP connection.
class SocketBackend final : public Backend {
public:
    static BackendFactory prepare()
    {
        const Socket listener = Socket::listen({"127.0.0.1", 0});
        const auto deadline = Clock::now() + std::chrono::seconds(5);
        auto near = std::make_shared<Socket>(Socket::connect(listener.local_address(), deadline));
        auto far = std::make_shared<Socket>(listener.accept(deadline));
        return [near, far](Role role, const Setup&) {
            return std::make_unique<SocketBackend>(role, role == Role::leader ? *near : *far);
        };
    }

    // Reno is the cheapest congestion control, and needs no privilege.
    SocketBackend(Role role, const Socket& socket) : role_(role), fd_(socket.fd())
    {
        constexpr std::string_view reno = "reno";
        check_system(setsockopt(fd_, IPPROTO_TCP, TCP_CONGESTION, reno.data(), reno.size()),
                     "choose the congestion control");
    }

    Timing run_turn(const Turn& turn) override
    {
        const CopyBuffers buffers(turn);
        const Timing timing = ping_pong(
            role_, turn, [&] { transfer(::send, buffers.source); },
            [&] { transfer(::recv, buffers.target); });
        buffers.verify();
        return timing;
    }

private:
    template <typename Call>
    void transfer(Call call, std::span<std::byte> rest) const
    {
        while (!rest.empty())
            rest = rest.subspan(bytes_moved(call(fd_, rest.data(), rest.size(), MSG_NOSIGNAL)));
    }

    Role role_;
    int fd_;
};

// The leader copies each message once, within its own cache.
class MemcpyBackend final : public Backend {
public:
    static BackendFactory prepare()
    {
        return [](Role role, const Setup&) { return std::make_unique<MemcpyBackend>(role); };
    }

    explicit MemcpyBackend(Role role) : role_(role) {}

    Timing run_turn(const Turn& turn) override
    {
        if (role_ == Role::follower)
            return {};
        const CopyBuffers buffers(turn);
        Stopwatch stopwatch(turn);
        for (std::uint64_t lap = 0; lap < turn.laps_with_warm_up(); ++lap) {
            for (std::uint64_t message = 0; message < turn.window; ++message) {
                std::memcpy(buffers.target.data(), buffers.source.data(), buffers.source.size());
                asm volatile("" ::: "memory"); // Keeps the compiler from merging the copies.
            }
            stopwatch.mark(lap);
        }
        buffers.verify();
        return stopwatch.timing();
    }

private:
    Role role_;
};

constexpr auto all_floors = std::to_array<Floor>({
    {"floor:line",
     [](const Turn& turn) {
         return turn.pattern == Pattern::ping_pong && turn.message_bytes() <= cache_line_bytes;
     },
     LineBackend::prepare},
    {"floor:socket",
     [](const Turn& turn) {
         return turn.pattern == Pattern::ping_pong && turn.message_bytes() > 0;
     },
     SocketBackend::prepare},
    {"floor:memcpy", [](const Turn& turn) { return turn.pattern == Pattern::stream; },
     MemcpyBackend::prepare},
});

} // namespace

std::span<const Floor> floors()
{
    return all_floors;
}

} // namespace weft::bench
