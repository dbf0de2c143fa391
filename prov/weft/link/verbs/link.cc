#include "link/verbs/link.h"

#include "base/log.h"
#include "base/os/fd.h"
#include "link/verbs/connection.h"
#include "mem/address_space.h"

namespace weft::verbs {
namespace {

constexpr const char* why_no_adapter =
    "no usable InfiniBand or RoCE port has an IP address that FI_WEFT_IFACE allows";
constexpr std::size_t most_receive_bytes = 4_MiB;
constexpr std::size_t receives_share = 8; // of the limit on pinned memory, one part in so many

// Unless the kernel copies pinned pages at a fork, the parent loses them at its next write.
// libibverbs can keep them from the child instead. That is fine for weft's own, but would make
// holes in the application's memory, so there it is left to RDMAV_FORK_SAFE.
bool may_pin_user_memory()
{
    static const bool may = [] {
        if (ibv_is_fork_initialized() != IBV_FORK_DISABLED)
            return true;
        ibv_fork_init(); // It is too late only if another library has registered without it.
        log::warn("this kernel cannot fork with pinned pages, so long transfers are copied; set "
                  "RDMAV_FORK_SAFE=1 if no child uses memory that has been sent or received");
        return false;
    }();
    return may;
}

// The adapters, with their queues and registration cache, once some peer has needed them.
class Devices {
public:
    // Throws if none can be used.
    Devices(Link& link, std::span<const Adapter> adapters, const RdmaCm::Options& options,
            Poller<Rail>& wake_ups)
        : link_(link), may_pin_(may_pin_user_memory()),
          rdma_cm_(options, link.control(), [this] { count_stranger(); }),
          mr_cache_(open_rails(adapters, link.control(), wake_ups), may_pin_),
          shared_{link.sink(), rdma_cm_, mr_cache_, options.patience}
    {
        for (const auto& rail : rails_)
            rail->free_pinned_memory = [this] { return mr_cache_.evict_all(); };
    }

    std::unique_ptr<Setup> set_up(const LinkUser& user, const RailTokens& tokens,
                                  const Rails* theirs);
    bool poll();
    Instant watch_ports(Instant now);
    void await_input();
    void withdraw(const LinkUser& user, std::uint64_t key, BufferView memory);
    void forget(const LinkUser& user) { endpoints_.erase(&user); }

private:
    MrCache::Limits open_rails(std::span<const Adapter> adapters, Poller<WatchedSocket>& control,
                               Poller<Rail>& wake_ups);
    bool collect();
    void drop_lost_memory();
    void count_stranger()
    {
        if (!endpoints_.empty())
            endpoints_.begin()->second.counters[Counter::strangers] += 1;
    }

    Link& link_;
    bool may_pin_;
    std::vector<std::unique_ptr<Rail>> rails_;
    RdmaCm rdma_cm_;
    MrCache mr_cache_;
    Shared shared_;
    std::unordered_map<const LinkUser*, EndpointState> endpoints_;
    std::uint64_t losses_seen_ = 0;
};

MrCache::Limits Devices::open_rails(std::span<const Adapter> adapters,
                                    Poller<WatchedSocket>& control, Poller<Rail>& wake_ups)
{
    const std::size_t receive_bytes = std::min(
        pinning_limit().value_or(SIZE_MAX) / receives_share / adapters.size(), most_receive_bytes);
    MrCache::Limits limits;
    std::optional<Error> failure;
    rails_.reserve(adapters.size());
    for (const Adapter& adapter : adapters) {
        try {
            auto rail =
                std::make_unique<Rail>(adapter, rails_.size(), receive_bytes, control, wake_ups);
            rdma_cm_.listen_on(*rail);
            limits.narrow_to(rail->limits());
            rails_.push_back(std::move(rail));
        } catch (const Error& error) {
            if (!failure)
                failure.emplace(error.code(), adapter.text(), ": ", error.what());
        }
    }
    if (failure && rails_.empty())
        throw *failure;
    if (failure)
        log::warn(failure->what());
    return limits;
}

bool Devices::collect()
{
    bool has_any = false;
    for (const auto& rail : rails_)
        has_any |= rail->collect();
    return has_any;
}

bool Devices::poll()
{
    if (mr_cache_.losses() != losses_seen_) [[unlikely]]
        drop_lost_memory();
    bool has_moved = collect();
    // One that asks again meanwhile has its turn in the next poll.
    for (const QueuePairSet *last = shared_.ready_list.back(), *qp_set = nullptr; qp_set != last;) {
        auto& rc = static_cast<RcConnection&>(*shared_.ready_list.front());
        shared_.ready_list.remove(rc);
        has_moved |= rc.attend();
        qp_set = &rc;
    }
    // Always, since a connection that ends gives its buffers back between two polls.
    for (const auto& rail : rails_)
        rail->replenish(!has_moved);
    return has_moved;
}

std::unique_ptr<Setup> Devices::set_up(const LinkUser& user, const RailTokens& tokens,
                                       const Rails* theirs)
{
    const Rails own = rdma_cm_.rails();
    if (!theirs && own == Rails{})
        throw Error(ENETDOWN, "every port is down");
    EndpointState& endpoint =
        endpoints_.try_emplace(&user, mr_cache_, (*user.counters)[link_.id()]).first->second;
    return std::make_unique<QueuePairSetup>(
        std::make_unique<RcConnection>(shared_, endpoint, tokens, theirs),
        theirs ? std::nullopt : std::optional{own});
}

Instant Devices::watch_ports(Instant now)
{
    Instant next = never;
    for (const auto& rail : rails_)
        next = std::min(next, rail->watch_port(now, shared_.patience));
    return next;
}

void Devices::await_input()
{
    for (const auto& rail : rails_)
        rail->await_completion();
}

void Devices::drop_lost_memory()
{
    const std::uint64_t losses = mr_cache_.losses();
    mr_cache_.drop_lost();
    for (auto& [user, endpoint] : endpoints_) {
        for (const std::uint64_t key : endpoint.regions.fallen_keys()) {
            endpoint.started.for_each([&](RcConnection& rc) { rc.revoke(key); });
            endpoint.regions.drop(key);
        }
    }
    losses_seen_ = losses;
}

void Devices::withdraw(const LinkUser& user, std::uint64_t key, BufferView memory)
{
    const auto found = endpoints_.find(&user);
    if (found == endpoints_.end())
        return;
    EndpointState& endpoint = found->second;
    collect();
    endpoint.started.for_each([&](RcConnection& rc) { rc.withdraw(key); });
    endpoint.regions.drop(key);
    for (const iovec& piece : memory.pieces) {
        const Extent extent = Extent::of(piece.iov_base, piece.iov_len);
        endpoint.started.for_each([&](RcConnection& rc) { rc.withdraw(extent); });
        mr_cache_.drop_loans(extent);
    }
}

// It opens the adapters at the first handshake that may use them.
class VerbsLink final : public Link {
public:
    VerbsLink(const LinkContext& context, const Settings& settings)
        : Link(link_type, context), adapters_(find_adapters(settings.interfaces))
    {}

    std::unique_ptr<Setup> offer(const LinkUser& user, const Credential& token) override
    {
        return set_up(user, token, nullptr);
    }
    std::unique_ptr<Setup> answer(const LinkUser& user, const Credential& token,
                                  const LinkAddress& offered) override
    {
        const auto theirs = std::bit_cast<Rails>(offered);
        return set_up(user, token, &theirs);
    }
    std::unique_ptr<Connection> connect(Agreement agreement) override
    {
        return make_connection(*this, std::move(agreement));
    }

    bool needs_polls() const override { return devices_.has_value(); }
    bool poll(bool) override { return devices_->poll(); }
    int fd() const override { return wake_ups_.fd(); }
    Instant on_timer(Instant now) override { return devices_ ? devices_->watch_ports(now) : never; }
    void await_input() override
    {
        if (devices_)
            devices_->await_input();
    }
    void withdraw(const LinkUser& user, std::uint64_t key, BufferView memory) override
    {
        if (devices_)
            devices_->withdraw(user, key, memory);
    }
    void forget(const LinkUser& user) override
    {
        if (devices_)
            devices_->forget(user);
    }

private:
    std::unique_ptr<Setup> set_up(const LinkUser& user, const Credential& token,
                                  const Rails* theirs);
    Devices& open_devices(const Settings& settings);

    std::vector<Adapter> adapters_;
    Poller<Rail> wake_ups_;
    std::optional<Devices> devices_;
    std::optional<Error> failure_; // to open them
    Instant tries_again_at_;
};

std::unique_ptr<Setup> VerbsLink::set_up(const LinkUser& user, const Credential& token,
                                         const Rails* theirs)
{
    try {
        return open_devices(user.settings).set_up(user, std::bit_cast<RailTokens>(token), theirs);
    } catch (const Error& error) {
        throw Error(ENOLINK, error.what());
    }
}

Devices& VerbsLink::open_devices(const Settings& settings)
{
    using namespace std::chrono_literals;
    if (devices_)
        return *devices_;
    if (failure_ && Clock::now() < tries_again_at_)
        throw *failure_;
    if (adapters_.empty())
        throw Error(ENODEV, why_no_adapter);
    // The kernel repeats a call that is lost only after 4.3 s.
    const RdmaCm::Options options{.call_time = std::max<Duration>(settings.timeout / 3, 10s),
                                  .patience = std::clamp<Duration>(settings.timeout / 3, 2s, 30s),
                                  .dscp = settings.dscp};
    try {
        const auto no_fork = ForkHandler::block_forks();
        const StdioReserved stdio;
        return devices_.emplace(*this, adapters_, options, wake_ups_);
    } catch (const Error& error) {
        failure_ = error;
        tries_again_at_ = Clock::now() + 100ms;
        throw;
    }
}

} // namespace

constinit const LinkType link_type{
    .name = "verbs",
    .reach = "other hosts with InfiniBand or RoCE",
    .socket = SocketKind::tcp,
    .reports_delivery = true,
    .has_direct_path = true,
    .traits = traits,
    .obstacle = [](const Settings& settings) -> std::optional<Error> {
        if (find_adapters(settings.interfaces).empty())
            return Error{ENODEV, why_no_adapter};
        return std::nullopt;
    },
    .open = [](const LinkContext& context, const Settings& settings) -> std::unique_ptr<Link> {
        return std::make_unique<VerbsLink>(context, settings);
    }};

} // namespace weft::verbs
