// The outgoing half of a connection: cuts the stream into packets and loans.
#pragma once

#include <functional>

#include "link/verbs/mr_cache.h"

namespace weft::verbs {

class Outflow {
public:
    using Choice = std::function<bool(Extent loan)>;

    Outflow(QueuePairSet& qp_set, MrCache& mr_cache) : qp_set_(qp_set), mr_cache_(mr_cache) {}

    // The side that has been called speaks first, since it is the last to learn that it may.
    void speak_first() { speaks_first_ = owes_receipt_ = true; }

    // As Connection has them.
    std::size_t write(BufferView bytes, bool is_awaited);
    bool is_delivered() const;

    // A packet that is no part of the stream. It goes ahead of all that is still unwritten.
    void notify(PacketKind kind, Bytes body);
    bool has_notices() const { return !notices_.empty(); }

    // Any packet tells the peer, and flush() sends one if there has been none.
    void return_loan();
    // Returns whether nothing is left.
    bool flush();

    // Ends the loans that the peer has returned. Throws if it claims too many.
    void take_returns();
    bool has_lent(const Choice& is_chosen) const;
    // Lets go of the keys of such loans. The peer is refused if it has yet to finish reading them.
    void void_loans(const Choice& is_chosen);
    bool has_void_loans() const;
    // Once the queue pair set has halted. They still count as undelivered.
    void drop_loans() { loans_.clear(); }

private:
    struct Lent {
        std::shared_ptr<Registration> registration; // null if it is void
        std::size_t size;
        std::uint64_t cost_before; // of the packets up to it
    };
    struct Notice {
        PacketKind kind;
        std::vector<std::byte> body;
    };
    enum class Lending { lent, later, refused };

    bool may_send(std::size_t size) const;
    bool fits_backlog(std::size_t size) const;
    void send(QueuePair::Batch& batch, PacketKind kind, Cursor& from, std::size_t size);
    void send(QueuePair::Batch& batch, PacketKind kind, Bytes body);
    bool send_notices(QueuePair::Batch& batch);
    std::size_t copy(QueuePair::Batch& batch, BufferView bytes);
    Lending lend(QueuePair::Batch& batch, Bytes memory);
    bool is_for_lending(const iovec& piece) const;

    QueuePairSet& qp_set_;
    MrCache& mr_cache_;
    bool speaks_first_ = false;
    bool owes_receipt_ = false;
    std::uint16_t loans_returned_ = 0; // of the peer's
    std::uint16_t loans_ended_ = 0;    // of this side's
    std::list<Lent> loans_;
    std::size_t lent_bytes_ = 0;
    std::uint64_t cost_ = 0;
    Extent refused_; // what is being copied, since it could not be registered
    std::list<Notice> notices_;
    RequestNumber stream_end_ = 0;
};

} // namespace weft::verbs
