#include "fabric_backend.h"

#include "backlog.h"
#include "contexts.h"
#include "crowd.h"
#include "group.h"
#include "message_loops.h"
#include "one_sided.h"
#include "silent_peers.h"
#include "strided.h"

#include <cstdlib>
#include <list>
#include <map>
#include <optional>

namespace weft::bench {
namespace {

constexpr Tag first_backlog_tag = message_tag + 1;

class FabricBackend final : public Backend {
public:
    FabricBackend(Role role, const std::string& provider, const std::string& source,
                  const Setup& setup, Cpus cpus)
        : role_(role), source_(source), setup_(setup), cpus_(cpus),
          endpoint_(
              std::make_shared<Domain>(discover(provider, source, setup), Capability::messages),
              setup)
    {}

    [[nodiscard]] Identity identity() const override { return endpoint_.identity(); }
    void connect(const Identity& partner) override { endpoint_.connect(partner); }
    void progress() override { latest_->progress(); }

    Access extend(const Extension& extension) override
    {
        const Capability capability = extension.capability;
        if (capability == Capability::messages || extensions_.contains(extension.kind()))
            throw Failure("the endpoint asked for is open already");
        Info info = rediscover(identity(), source_, setup_, capability);
        if (!info)
            return {};
        const bool exposes = capability == Capability::rma || capability == Capability::atomics;
        Setup setup = setup_;
        setup.memory_bytes = exposes ? one_sided_arena_bytes() : extension.memory_bytes;
        if (capability == Capability::contexts) {
            contexts_.emplace(std::move(info), setup);
            return {.offered = true, .address = {}};
        }

        // Only trying it tells whether a provider inserts ranges.
        const std::size_t peers = capability == Capability::ranges ? 1 : extension.peers;
        const auto domain =
            std::make_shared<Domain>(std::move(info), capability, peers > 0 ? peers + 1 : 0);
        auto opened = std::make_unique<Endpoint>(domain, setup);
        if (capability == Capability::silent)
            silent_peers_.emplace_back(*opened, peers, setup_);
        else if (!Crowd(peers).insert(*domain->av, capability) ||
                 (capability == Capability::atomics && !opened->can_fetch_add()) ||
                 (capability == Capability::layouts && !offers_layouts(*domain)) ||
                 (is_collective(capability) && !Group::is_offered(*domain, capability)))
            return {};
        Endpoint& endpoint = *(extensions_[extension.kind()] = std::move(opened));
        return exposes ? endpoint.expose(extension.memory_bytes)
                       : Access{.offered = true, .address = endpoint.identity().address};
    }

    void import_access(EndpointKind kind, const Access& partner) override
    {
        if (is_collective(kind.first))
            groups_.try_emplace(kind.first, endpoint_for(kind), role_, partner);
        else if (kind.first != Capability::contexts)
            endpoint_for(kind).import_access(partner);
    }

    Timing run_turn(const Turn& turn) override
    {
        if (is_solo(turn.pattern))
            return role_ == Role::leader ? run_solo(turn) : Timing{};
        Endpoint& endpoint = endpoint_for(turn.endpoint_kind());
        latest_ = &endpoint;
        if (turn.message_bytes() > endpoint.max_message_bytes())
            throw Failure(Status::unavailable, "the provider's largest message is " +
                                                   format_size(endpoint.max_message_bytes()));
        endpoint.arena().reset();
        if (is_one_sided(turn.pattern))
            return run_one_sided(endpoint, role_, turn);
        if (is_collective(turn.pattern))
            return groups_.at(capability_for(turn.pattern)).run_turn(turn);
        if (turn.pattern == Pattern::strided)
            return run_strided(endpoint, role_, turn);
        Backlog backlog(endpoint, turn, first_backlog_tag);
        const Timing timing = run_messages(endpoint, role_, turn);
        backlog.drain();
        return timing;
    }

private:
    Endpoint& endpoint_for(EndpointKind kind)
    {
        if (kind.first == Capability::messages)
            return endpoint_;
        const auto found = extensions_.find(kind);
        if (found == extensions_.end())
            throw Failure("the turn needs an endpoint that is not open");
        return *found->second;
    }

    Timing run_solo(const Turn& turn)
    {
        if (turn.pattern == Pattern::contexts)
            return contexts_.value().run_turn(turn, cpus_.follower);
        Info info = rediscover(identity(), source_, setup_, capability_for(turn.pattern));
        if (!info)
            throw Failure(Status::unavailable, "the provider no longer offers the endpoint");
        return time_insertion(std::move(info), setup_, turn);
    }

    Role role_;
    std::string source_;
    Setup setup_;
    Cpus cpus_;
    Endpoint endpoint_; // For messages.
    std::map<EndpointKind, std::unique_ptr<Endpoint>> extensions_;
    std::list<SilentPeers> silent_peers_;
    std::map<Capability, Group> groups_;
    std::optional<Contexts> contexts_;
    Endpoint* latest_ = &endpoint_;
};

} // namespace

BackendFactory fabric_backend(const Contestant& contestant, const std::string& source, Cpus cpus)
{
    return [contestant, source, cpus](Role role, const Setup& setup) {
        unsetenv("FI_PROVIDER"); // An inherited choice would hide every other contestant.
        for (const auto& [name, value] : contestant.environment)
            check_system(setenv(name.c_str(), value.c_str(), 1), "set a variable");
        return std::make_unique<FabricBackend>(role, contestant.provider, source, setup, cpus);
    };
}

std::uint64_t memory_for(const Turn& turn)
{
    if (is_collective(turn.pattern))
        return Group::memory_for(turn);
    if (turn.pattern == Pattern::strided)
        return strided_memory_for(turn);
    if (is_one_sided(turn.pattern))
        return Mailbox::memory_for(turn);
    return message_memory_for(turn) + Backlog::memory_for(turn);
}

} // namespace weft::bench
