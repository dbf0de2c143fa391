#include "link/verbs/link.h"

#include "base/log.h"
#include "link/verbs/rc_connection.h"
#include "mem/address_space.h"

namespace weft::verbs {
namespace {

using namespace std::chrono_literals;

constexpr const char* why_no_adapter =
    "no usable RDMA port has an IP address that FI_WEFT_IFACE allows";
constexpr std::size_t most_receive_bytes = most_shared_receives * packet_payload;
constexpr std::size_t receives_share = 4; // of the limit on pinned memory, one part in so many

// It opens the adapters at the first handshake that may use them.
class VerbsLink final : public Link {
public:
    VerbsLink(const LinkContext& context, const Settings& settings)
        : Link(link_type, context), adapters_(find_adapters(settings.interfaces)),
          patience_(retry_time(settings))
    {}

    std::unique_ptr<Setup> offer(const LinkUser& user, const Credential& token) override
    {
        Wireup::Ptr wireup = set_up(user, token);
        wireup->listen();
        return std::make_unique<WireupSetup>(std::move(wireup));
    }
    std::unique_ptr<Setup> answer(const LinkUser& user, const Credential& token,
                                  const LinkAddress& offered) override
    {
        Wireup::Ptr wireup = set_up(user, token);
        wireup->connect(std::bit_cast<Rails>(offered));
        return std::make_unique<WireupSetup>(std::move(wireup));
    }
    std::unique_ptr<Connection> connect(ConnectParams params) override
    {
        return std::make_unique<RcConnection>(*this, endpoints_.at(&params.user), polls_, params);
    }

    bool needs_polls() const override { return !rails_.empty(); }
    bool poll(bool shares_time) override;
    int fd() const override { return wake_ups_.fd(); }
    void await_input() override { std::ranges::for_each(rails_, &Rail::await_completion); }
    Instant on_timer(Instant now) override;
    void withdraw(const LinkUser& user, std::uint64_t key, StartedAccesses started) override;
    void forget(const LinkUser& user) override { endpoints_.erase(&user); }

private:
    Wireup::Ptr set_up(const LinkUser& user, const Credential& token);
    void open_rails(const Settings& settings);

    std::vector<Adapter> adapters_;
    Duration patience_;
    Poller<Rail> wake_ups_;
    std::vector<std::unique_ptr<Rail>> rails_;
    List<QueuePairSet> ready_list_;
    std::optional<RdmaCm> rdma_cm_;
    std::string failure_ = why_no_adapter; // of the last attempt to open the rails
    Instant tries_again_at_;
    MrCache mr_cache_;
    std::uint64_t changes_seen_ = 0;
    std::uint32_t polls_ = 0;
    std::unordered_map<const LinkUser*, EndpointMemory> endpoints_;
};

Wireup::Ptr VerbsLink::set_up(const LinkUser& user, const Credential& token)
{
    if (rails_.empty() && !adapters_.empty() && Clock::now() >= tries_again_at_) {
        open_rails(user.settings);
        tries_again_at_ = Clock::now() + 100ms;
    }
    if (rails_.empty())
        throw Error(ENOLINK, failure_);
    endpoints_.try_emplace(&user, mr_cache_);
    return Wireup::make(*rdma_cm_, ready_list_, (*user.counters)[id()],
                        std::bit_cast<CmTokens>(token));
}

void VerbsLink::open_rails(const Settings& settings)
{
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    may_pin_user_memory(); // before the rails register their buffers
    // A request with an unknown token names no endpoint, so any one of them counts it.
    const auto count_stranger = [this] {
        if (!endpoints_.empty())
            (*endpoints_.begin()->first->counters)[id()][Counter::strangers] += 1;
    };
    const std::size_t receive_bytes = std::min(
        pinning_limit().value_or(SIZE_MAX) / receives_share / adapters_.size(), most_receive_bytes);
    failure_.clear();
    rails_.reserve(adapters_.size());
    for (const Adapter& adapter : adapters_) {
        try {
            if (!rdma_cm_)
                rdma_cm_.emplace(settings, control(), count_stranger);
            auto rail =
                std::make_unique<Rail>(adapter, rails_.size(), receive_bytes, control(), wake_ups_);
            rdma_cm_->listen_on(*rail);
            mr_cache_.add_rail(*rails_.emplace_back(std::move(rail)));
        } catch (const Error& error) {
            if (failure_.empty())
                failure_ = concat(adapter.text(), ": ", error.what());
        }
    }
    if (rails_.empty())
        rdma_cm_.reset();
    else if (!failure_.empty())
        log::warn(failure_);
}

bool VerbsLink::poll(bool)
{
    ++polls_;
    if (const std::uint64_t changes = mr_cache_.changes(); changes != changes_seen_) [[unlikely]] {
        mr_cache_.review();
        for (auto& [user, endpoint] : endpoints_)
            endpoint.review();
        changes_seen_ = changes;
    }
    bool has_moved = false;
    for (const auto& rail : rails_)
        has_moved |= rail->collect();
    // One that is scheduled again meanwhile has its turn in the next poll.
    for (QueuePairSet *last = ready_list_.back(), *ready = nullptr; ready != last;) {
        ready = ready_list_.front();
        ready_list_.remove(*ready);
        has_moved |= ready->progress();
    }
    // Always, since a connection that ends gives its buffers back between two polls.
    for (const auto& rail : rails_)
        rail->replenish(!has_moved);
    return has_moved;
}

Instant VerbsLink::on_timer(Instant now)
{
    Instant next = rdma_cm_ ? rdma_cm_->on_timer(now) : never;
    for (const auto& rail : rails_)
        next = std::min(next, rail->watch_port(now, patience_));
    return next;
}

void VerbsLink::withdraw(const LinkUser& user, std::uint64_t key, StartedAccesses started)
{
    if (const auto found = endpoints_.find(&user); found != endpoints_.end()) {
        std::ranges::for_each(rails_, &Rail::collect);
        found->second.withdraw(key, started);
    }
}

} // namespace

constinit const LinkType link_type{
    .name = "verbs",
    .reach = "other hosts with InfiniBand, RoCE or iWARP",
    .socket = SocketKind::tcp,
    .reports_delivery = true,
    .has_direct_path = true,
    .traits = traits,
    .check_available = [](const Settings& settings) -> std::optional<Error> {
        if (find_adapters(settings.interfaces).empty())
            return Error{ENODEV, why_no_adapter};
        return std::nullopt;
    },
    .open = [](const LinkContext& context, const Settings& settings) -> std::unique_ptr<Link> {
        return std::make_unique<VerbsLink>(context, settings);
    }};

} // namespace weft::verbs
