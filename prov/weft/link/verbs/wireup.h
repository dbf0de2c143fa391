// Connects the queue pairs of one connection: the starter during the handshake, and the deep ones
// when they are wished for. The active side of the handshake lists its rails, and the passive side
// connects to them. A connect request is accepted only with the connection's token.
#pragma once

#include "link/link.h"
#include "link/verbs/queue_pair_set.h"
#include "link/verbs/rdma_cm.h"

namespace weft::verbs {

class Wireup final : public CmClient, NonMovable {
public:
    enum class Widening { is_up_to_peer, needs_nothing };

    // Destroys it, or leaves it to the RdmaCm while the kernel holds one of its queue pairs.
    struct Retire {
        void operator()(Wireup* wireup) const noexcept;
    };
    using Ptr = std::unique_ptr<Wireup, Retire>;

    static Ptr make(RdmaCm& cm, List<QueuePairSet>& ready_list, LinkCounters& counters,
                    const CmTokens& tokens)
    {
        return Ptr{new Wireup{cm, ready_list, counters, tokens}};
    }

    QueuePairSet& qps() { return qps_; }
    LoanKey::Epoch epoch() const;

    // ---- The handshake.

    // One of these comes first: on the active side, and on the passive side.
    void listen();
    void connect(const Rails& theirs);
    // As Setup has them.
    Rails address() const;
    bool is_ready(Instant now);
    bool was_reached();
    // With the starter on the rail that is named, or throws.
    void start(const Rails& confirmed);

    // ---- Afterwards.

    // Sees to the deep queue pairs that are missing, unless that has been tried of late.
    Widening widen();

private:
    // The way of one queue pair through librdmacm.
    struct Attempt final : CmEventHandler {
        Attempt(Wireup& of, QueuePair& made) : wireup(of), qp(made) {}

        void on_event(const CmEvent& event) override;
        bool is_connecting() const { return qp.state() == QueuePair::State::connecting; }

        Wireup& wireup;
        QueuePair& qp;
        CmId id;
        unsigned tries = 0;
        Instant began_at = Clock::now();
        Instant retries_at = never;
        Instant gives_up_at = never;
    };

    Wireup(RdmaCm& cm, List<QueuePairSet>& ready_list, LinkCounters& counters,
           const CmTokens& tokens)
        : cm_(cm), tokens_(tokens), qps_(ready_list, counters)
    {}

    void on_request(Rail& rail, CmId& id, const CmEvent& event) override;
    Instant on_timer(Instant now) override;

    void launch(std::size_t place, QpRole role);
    void resolve(Attempt& attempt);
    void advance(Attempt& attempt, const CmEvent& event);
    void on_no_path(Attempt& attempt, const CmEvent& event);
    Instant prompt_peer(Instant now);
    void discard(QueuePair& qp);
    QpRole deep_role_in(std::size_t place) const;
    const Attempt* winner() const;
    bool is_held_by_kernel() const;

    RdmaCm& cm_;
    CmTokens tokens_;
    bool is_listening_ = false;
    Rails listed_{};                   // by the active side
    std::vector<std::size_t> untried_; // places for the starter, the best last
    Instant tries_next_at_;            // one of those, or to widen
    bool has_gone_unanswered_ = false;
    std::uint8_t prompts_ = 0;
    Instant prompts_at_ = never;
    QueuePairSet qps_;
    std::list<Attempt> attempts_;
};

class WireupSetup final : public Setup {
public:
    explicit WireupSetup(Wireup::Ptr wireup) : wireup_(std::move(wireup)) {}

    LinkAddress address() const override { return std::bit_cast<LinkAddress>(wireup_->address()); }
    bool is_ready(Instant now) override { return wireup_->is_ready(now); }
    bool was_reached() override { return wireup_->was_reached(); }

    Wireup::Ptr finish(const Rails& confirmed)
    {
        wireup_->start(confirmed);
        return std::move(wireup_);
    }

private:
    Wireup::Ptr wireup_;
};

} // namespace weft::verbs
