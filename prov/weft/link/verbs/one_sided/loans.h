// The lender's half of the bulk path: opens a payload to one peer, for as long as it is lent.
//
// Each loan binds a memory window to a queue pair, and invalidates it at the FIN. The loan ends
// only when the adapter has done that, so the peer never sees what the buffer holds next.
//
// A single window is bound just ahead of the RTS, which carries its key. Queue pairs keep no order
// among themselves, so the keys of several follow in a WindowList once all have been bound.
#pragma once

#include <bitset>

#include "link/verbs/one_sided/mr_cache.h"
#include "link/verbs/packet_sender.h"
#include "wire/bulk_path.h"

namespace weft::verbs {

class Loans : NonMovable {
public:
    Loans(QueuePairSet& qps, MrCache& mr_cache, PacketSender& sender, LoanKey::Epoch epoch)
        : qps_(qps), mr_cache_(mr_cache), sender_(sender), epoch_(epoch)
    {}

    // As BulkPath has them.
    bool prefers_loan(UserBuffer buffer);
    RemoteMemory lend(LoanId id, UserBuffer buffer) noexcept;
    bool try_end(LoanId id);

    // Posts the binds and invalidations that are due there. Returns whether none is left.
    bool post_due(QueuePair::Batch& batch);
    // Whether the adapter has done them all, on that queue pair or on every one.
    bool is_settled(const QueuePair& qp) const;
    bool is_settled() const;

    // Sends the lists that have become valid. Returns a loan whose windows are shut by now, if any.
    std::optional<LoanId> advance();

    // For when all is settled. The peer is refused if it has yet to finish reading.
    void revoke(LoanId id);
    void revoke_all();
    // Whether the peer may still use a key that is dead.
    bool has_dead_keys() const { return revoked_ > 0; }

    // Between the stop of the queue pairs and their halt.
    void drop_all();

private:
    struct Window : ListHook<>, NonMovable {
        Window(QueuePair& on, MwHandle taken, const ibv_mw_bind_info& span);
        ~Window();

        bool is_settled() const { return !next && qp.has_finished(request); }

        QueuePair& qp;
        MwHandle handle;
        ibv_mw_bind_info memory;
        std::uint32_t key;
        bool is_bound = false;     // once `request` has finished
        RequestNumber request = 0; // that last bound or invalidated it
    };

    struct Lent : ListHook<> {
        LoanId id;
        std::shared_ptr<Registration> registration;
        std::list<Window> windows{};
        std::unique_ptr<WindowList> list{};
        bool is_ending = false;
        bool is_revoked = false;
    };

    bool can_lend(std::size_t size) const;
    bool try_add_windows(Lent& lent, Bytes memory, const Stripes& stripes);
    LoanKey key_for(Lent& lent, Bytes memory, const Stripes& stripes);
    void send_list(Lent& lent);
    void revoke(Lent& lent);
    void erase(Lent& lent);

    QueuePairSet& qps_;
    MrCache& mr_cache_;
    PacketSender& sender_;
    LoanKey::Epoch epoch_;
    std::array<List<Window>, most_qps> due_; // by id
    std::array<RequestNumber, most_qps> last_requests_{};
    List<Lent> waiting_; // for the adapter, to be listed or to end
    std::unordered_map<LoanId, Lent> lent_;
    std::size_t revoked_ = 0;
    std::bitset<WindowList::slots> used_slots_;
    std::uint32_t last_serial_ = 0;
};

} // namespace weft::verbs
