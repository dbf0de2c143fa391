#include "fabric_player.h"

#include "backlog.h"
#include "mailbox.h"
#include "one_sided.h"
#include "stopwatch.h"

#include <cstdlib>
#include <map>

namespace weft::bench {
namespace {

constexpr Tag message_tag = 1;
constexpr Tag first_backlog_tag = 2;

// The clock is read, and the next receive posted, while the ping is in flight.
void lead_ping_pong(const Turn& turn, Outbox& pings, Inbox& pongs, Stopwatch& stopwatch)
{
    for (std::uint64_t lap = 0, laps = turn.laps_with_warm_up(); lap < laps; ++lap) {
        pings.send();
        pongs.post();
        stopwatch.mark(lap);
        pongs.await();
    }
}

void follow_ping_pong(const Turn& turn, Outbox& pongs, Inbox& pings)
{
    for (std::uint64_t left = turn.laps_with_warm_up(); left > 0; --left) {
        pings.post();
        pings.await();
        pongs.send();
    }
}

void lead_stream(const Turn& turn, Outbox& messages, Inbox& acks, Stopwatch& stopwatch)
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
void follow_stream(const Turn& turn, Outbox& acks, Inbox& messages)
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

// The shape of what the follower sends back.
Turn reply_to(const Turn& turn)
{
    if (turn.pattern == Pattern::ping_pong)
        return turn;
    return {.size = 1, .seed = turn.seed, .check_all = turn.check_all};
}

class FabricPlayer final : public Player {
public:
    FabricPlayer(Role role, const std::string& provider, const std::string& source,
                 const Setup& setup)
        : role_(role), source_(source), setup_(setup),
          endpoint_(discover(provider, source, setup), setup)
    {}

    [[nodiscard]] Identity identity() const override { return endpoint_.identity(); }
    void meet(const Identity& partner) override { endpoint_.meet(partner); }
    void progress() override { endpoint_for(latest_).progress(); }

    Access extend(const Extension& extension) override
    {
        const Capability capability = extension.capability;
        if (capability == Capability::messages || extensions_.contains(capability))
            throw Failure("the endpoint asked for is open already");
        Info info = rediscover(identity(), source_, setup_, capability);
        if (!info)
            return {};
        Setup setup = setup_;
        setup.memory_bytes = one_sided_arena_bytes();
        auto endpoint = std::make_unique<Endpoint>(std::move(info), setup);
        if (capability == Capability::atomics && !endpoint->can_fetch_add())
            return {};
        return (extensions_[capability] = std::move(endpoint))->expose(extension.exposed_bytes);
    }

    void reach(Capability capability, const Access& partner) override
    {
        endpoint_for(capability).reach(partner);
    }

    Timing play(const Turn& turn) override
    {
        latest_ = capability_for(turn.pattern);
        Endpoint& endpoint = endpoint_for(latest_);
        if (turn.message_bytes() > endpoint.max_message_bytes())
            throw Failure(Status::unavailable, "the provider's largest message is " +
                                                   format_size(endpoint.max_message_bytes()));
        endpoint.arena().reset();
        if (latest_ != Capability::messages)
            return play_one_sided(endpoint, role_, turn);
        return role_ == Role::leader ? lead(turn) : follow(turn);
    }

private:
    Endpoint& endpoint_for(Capability capability)
    {
        if (capability == Capability::messages)
            return endpoint_;
        const auto found = extensions_.find(capability);
        if (found == extensions_.end())
            throw Failure("the turn needs an endpoint that is not open");
        return *found->second;
    }

    Timing lead(const Turn& turn)
    {
        Outbox outbox(endpoint_, turn, Role::leader, message_tag);
        Inbox inbox(endpoint_, reply_to(turn), Role::follower, message_tag);
        Stopwatch stopwatch(turn);
        const auto loop = turn.pattern == Pattern::ping_pong ? lead_ping_pong : lead_stream;
        run(turn, outbox, inbox, [&] { loop(turn, outbox, inbox, stopwatch); });
        return stopwatch.timing();
    }

    Timing follow(const Turn& turn)
    {
        Outbox outbox(endpoint_, reply_to(turn), Role::follower, message_tag);
        Inbox inbox(endpoint_, turn, Role::leader, message_tag);
        const auto loop = turn.pattern == Pattern::ping_pong ? follow_ping_pong : follow_stream;
        run(turn, outbox, inbox, [&] { loop(turn, outbox, inbox); });
        return {};
    }

    template <typename Loop>
    void run(const Turn& turn, Outbox& outbox, const Inbox& inbox, Loop loop)
    {
        Backlog backlog(endpoint_, turn, first_backlog_tag);
        loop();
        outbox.finish();
        inbox.finish();
        backlog.drain();
    }

    Role role_;
    std::string source_;
    Setup setup_;
    Endpoint endpoint_; // For messages.
    std::map<Capability, std::unique_ptr<Endpoint>> extensions_;
    Capability latest_ = Capability::messages;
};

} // namespace

PlayerFactory fabric_player(const Contestant& contestant, const std::string& source)
{
    return [contestant, source](Role role, const Setup& setup) {
        unsetenv("FI_PROVIDER"); // An inherited choice would hide every other contestant.
        for (const auto& [name, value] : contestant.environment)
            check_system(setenv(name.c_str(), value.c_str(), 1), "set a variable");
        return std::make_unique<FabricPlayer>(role, contestant.provider, source, setup);
    };
}

std::uint64_t memory_for(const Turn& turn)
{
    if (capability_for(turn.pattern) != Capability::messages)
        return Mailbox::memory_for(turn);
    return Mailbox::memory_for(turn) + Mailbox::memory_for(reply_to(turn)) +
           Backlog::memory_for(turn);
}

} // namespace weft::bench
