#include "link/verbs/link.h"

#include "base/log.h"
#include "base/os/fd.h"
#include "link/verbs/rc_connection.h"
#include "mem/address_space.h"

namespace weft::verbs {
namespace {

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

class Railway final : public Link {
public:
    Railway(std::span<const Adapter> adapters, const Options& options, Sink& sink,
            Poller<WatchedSocket>& control, LinkCounters& counters)
        : may_pin_(may_pin_user_memory()), patience_(options.patience),
          rdma_cm_(options, control, counters),
          mr_cache_(open_rails(adapters, control), may_pin_, counters),
          regions_(mr_cache_), commons_{sink, counters, rdma_cm_, mr_cache_, regions_, patience_}
    {
        for (const auto& rail : rails_)
            rail->free_pinned_memory = [this] { return mr_cache_.evict_all(); };
    }

    Rails rails() const override { return rdma_cm_.rails(); }

    std::unique_ptr<Connection> expect(const RailTokens& tokens) override
    {
        return std::make_unique<RcConnection>(commons_, tokens, nullptr);
    }

    std::unique_ptr<Connection> call(const RailTokens& tokens, const Rails& rails) override
    {
        return std::make_unique<RcConnection>(commons_, tokens, &rails);
    }

    bool poll() override;
    Instant watch_ports(Instant now) override;
    void await_input() override;
    int fd() const override { return wake_ups_.fd(); }
    void withdraw(std::uint64_t key, BufferView memory) override;

private:
    MrCache::Limits open_rails(std::span<const Adapter> adapters, Poller<WatchedSocket>& control);
    bool collect();
    void drop_lost_memory();

    bool may_pin_;
    Duration patience_;
    Poller<Rail> wake_ups_;
    std::vector<std::unique_ptr<Rail>> rails_;
    RdmaCm rdma_cm_;
    MrCache mr_cache_;
    PinnedRegions regions_;
    Commons commons_;
    std::uint64_t losses_seen_ = 0;
};

MrCache::Limits Railway::open_rails(std::span<const Adapter> adapters,
                                    Poller<WatchedSocket>& control)
{
    const std::size_t receive_bytes = std::min(
        pinning_limit().value_or(SIZE_MAX) / receives_share / adapters.size(), most_receive_bytes);
    MrCache::Limits limits;
    std::optional<Error> failure;
    rails_.reserve(adapters.size());
    for (const Adapter& adapter : adapters) {
        try {
            auto rail =
                std::make_unique<Rail>(adapter, rails_.size(), receive_bytes, control, wake_ups_);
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

bool Railway::collect()
{
    bool has_any = false;
    for (const auto& rail : rails_)
        has_any |= rail->collect();
    return has_any;
}

bool Railway::poll()
{
    if (mr_cache_.losses() != losses_seen_) [[unlikely]]
        drop_lost_memory();
    bool has_moved = collect();
    // One that asks again meanwhile has its turn in the next poll.
    for (const QueuePairSet *last = commons_.agenda.back(), *qp_set = nullptr; qp_set != last;) {
        auto& rc = static_cast<RcConnection&>(*commons_.agenda.front());
        commons_.agenda.remove(rc);
        has_moved |= rc.attend();
        qp_set = &rc;
    }
    // Always, since a connection that ends gives its buffers back between two polls.
    for (const auto& rail : rails_)
        rail->replenish(!has_moved);
    return has_moved;
}

Instant Railway::watch_ports(Instant now)
{
    Instant next = never;
    for (const auto& rail : rails_)
        next = std::min(next, rail->watch_port(now, patience_));
    return next;
}

void Railway::await_input()
{
    for (const auto& rail : rails_)
        rail->await_completion();
}

void Railway::drop_lost_memory()
{
    const std::uint64_t losses = mr_cache_.losses();
    mr_cache_.drop_lost();
    for (const std::uint64_t key : regions_.fallen_keys()) {
        commons_.started.for_each([&](RcConnection& rc) { rc.revoke(key); });
        regions_.drop(key);
    }
    losses_seen_ = losses;
}

void Railway::withdraw(std::uint64_t key, BufferView memory)
{
    collect();
    commons_.started.for_each([&](RcConnection& rc) { rc.withdraw(key); });
    regions_.drop(key);
    for (const iovec& piece : memory.pieces) {
        const Extent extent = Extent::of(piece.iov_base, piece.iov_len);
        commons_.started.for_each([&](RcConnection& rc) { rc.withdraw(extent); });
        mr_cache_.drop_loans(extent);
    }
}

} // namespace

std::unique_ptr<Link> Link::open(std::span<const Adapter> adapters, const Options& options,
                                 Sink& sink, Poller<WatchedSocket>& control, LinkCounters& counters)
{
    const auto no_fork = ForkHandler::block_forks();
    const StdioReserved stdio;
    return std::make_unique<Railway>(adapters, options, sink, control, counters);
}

} // namespace weft::verbs
