// The timed loops of the tests that only send and receive, for providers and for MPI alike.
#pragma once

#include "mailbox.h"
#include "stopwatch.h"

namespace weft::bench {

inline constexpr Tag message_tag = 1;

// The clock is read, and the next receive posted, while the ping is in flight.
void lead_ping_pong(const Turn& turn, auto& pings, auto& pongs, Stopwatch& stopwatch)
{
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        pings.send();
        pongs.post();
        stopwatch.mark(lap);
        pongs.await();
    }
}

void follow_ping_pong(const Turn& turn, auto& pongs, auto& pings)
{
    for (std::uint64_t left = turn.laps_with_warm_up(); left > 0; --left) {
        pings.post();
        pings.await();
        pongs.send();
    }
}

void lead_stream(const Turn& turn, auto& messages, auto& acks, Stopwatch& stopwatch)
{
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        for (std::size_t slot = 0; slot < turn.window; ++slot)
            messages.send(slot);
        acks.post();
        stopwatch.mark(lap);
        acks.await();
    }
}

// A slot is posted again as soon as it completes, so the next window finds its receives waiting.
void follow_stream(const Turn& turn, auto& acks, auto& messages)
{
    for (std::size_t slot = 0; slot < turn.window; ++slot)
        messages.post(slot);
    for (std::uint64_t left = turn.laps_with_warm_up(); left > 0; --left) {
        for (std::size_t slot = 0; slot < turn.window; ++slot) {
            messages.await(slot);
            if (left > 1)
                messages.post(slot);
        }
        acks.send();
    }
}

// Both sides do the same, and neither can get more than a lap ahead.
void stream_both_ways(const Turn& turn, auto& outgoing, auto& incoming, Stopwatch& stopwatch)
{
    for (std::size_t slot = 0; slot < turn.window; ++slot)
        incoming.post(slot);
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        for (std::size_t slot = 0; slot < turn.window; ++slot)
            outgoing.send(slot);
        stopwatch.mark(lap);
        for (std::size_t slot = 0; slot < turn.window; ++slot) {
            incoming.await(slot);
            if (lap + 1 < laps)
                incoming.post(slot);
        }
    }
}

// The shape of what the leader receives.
inline Turn reply_to(const Turn& turn)
{
    if (turn.pattern != Pattern::stream)
        return turn;
    return {.size = 1, .seed = turn.seed, .buffers = turn.buffers};
}

inline std::size_t message_memory_for(const Turn& turn)
{
    return Mailbox::memory_for(turn) + Mailbox::memory_for(reply_to(turn));
}

Timing run_messages(auto& port, Role role, const Turn& turn)
{
    const bool leads = role == Role::leader;
    Outbox outbox(port, leads ? turn : reply_to(turn), role, message_tag);
    Inbox inbox(port, leads ? reply_to(turn) : turn, partner_of(role), message_tag);
    Stopwatch stopwatch(turn);
    if (is_two_way(turn.pattern))
        stream_both_ways(turn, outbox, inbox, stopwatch);
    else if (is_round_trip(turn.pattern) && leads)
        lead_ping_pong(turn, outbox, inbox, stopwatch);
    else if (is_round_trip(turn.pattern))
        follow_ping_pong(turn, outbox, inbox);
    else if (leads)
        lead_stream(turn, outbox, inbox, stopwatch);
    else
        follow_stream(turn, outbox, inbox);
    outbox.finish();
    inbox.finish();
    return leads ? stopwatch.timing() : Timing{};
}

} // namespace weft::bench
