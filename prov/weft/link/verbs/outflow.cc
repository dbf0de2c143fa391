#include "link/verbs/outflow.h"

namespace weft::verbs {
namespace {

// One is being read while the next is registered, and other messages wait for no more than these.
constexpr std::size_t most_lent_bytes = 2 * largest_loan;

} // namespace

bool Outflow::may_send(std::size_t size) const
{
    const QueuePair& qp = qp_set_.first();
    return qp.room() > 0 && (qp.fits_inline(size) || qp.reserve_buffers(1) == 1);
}

bool Outflow::fits_backlog(std::size_t size) const
{
    return loans_.empty() || cost_ - loans_.front().cost_before + backlog_cost(size) <= backlog_max;
}

void Outflow::send(QueuePair::Batch& batch, PacketKind kind, Cursor& from, std::size_t size)
{
    batch.send({.kind = kind, .loans_returned = loans_returned_}, from, size);
    owes_receipt_ = false;
}

void Outflow::send(QueuePair::Batch& batch, PacketKind kind, Bytes body)
{
    const iovec piece{const_cast<std::byte*>(body.data()), body.size()};
    Cursor from{{{&piece, 1}, body.size()}};
    send(batch, kind, from, body.size());
}

// ---- The stream

std::size_t Outflow::write(BufferView bytes, bool is_awaited)
{
    if (!speaks_first_ && !qp_set_.has_heard())
        return 0;
    QueuePair::Batch batch{qp_set_.first()};
    if (is_awaited)
        batch.signal();
    if (!notices_.empty() && !send_notices(batch))
        return 0;

    std::size_t written = 0;
    for (std::span<const iovec> pieces = bytes.pieces; !pieces.empty();) {
        BufferView copied{};
        std::size_t count = 0;
        for (; count < pieces.size() && !is_for_lending(pieces[count]); ++count)
            copied.size += pieces[count].iov_len;
        copied.pieces = pieces.first(count);
        const std::size_t size = copy(batch, copied);
        written += size;
        if (size < copied.size || count == pieces.size())
            break;

        pieces = pieces.subspan(count);
        const Bytes memory{static_cast<const std::byte*>(pieces[0].iov_base),
                           std::min(pieces[0].iov_len, largest_loan)};
        const Lending outcome = lend(batch, memory);
        if (outcome == Lending::refused) {
            refused_ = Extent::of(pieces[0].iov_base, pieces[0].iov_len);
            continue;
        }
        written += outcome == Lending::lent ? memory.size() : 0;
        if (outcome == Lending::later || memory.size() < pieces[0].iov_len)
            break;
        pieces = pieces.subspan(1);
    }
    if (written == bytes.size)
        refused_ = {};
    if (written > 0)
        stream_end_ = qp_set_.first().last_request();
    return written;
}

bool Outflow::is_for_lending(const iovec& piece) const
{
    return piece.iov_len > traits.copy_max &&
           !refused_.contains(Extent::of(piece.iov_base, piece.iov_len));
}

std::size_t Outflow::copy(QueuePair::Batch& batch, BufferView bytes)
{
    Cursor from{bytes};
    while (from.remaining() > 0) {
        const std::size_t size = std::min(from.remaining(), packet_size);
        if (!fits_backlog(size) || !may_send(size))
            break;
        send(batch, PacketKind::stream, from, size);
        cost_ += backlog_cost(size);
    }
    return bytes.size - from.remaining();
}

Outflow::Lending Outflow::lend(QueuePair::Batch& batch, Bytes memory)
{
    if (lent_bytes_ + memory.size() > most_lent_bytes || !fits_backlog(sizeof(RemoteBuffer)) ||
        !may_send(sizeof(RemoteBuffer)))
        return Lending::later;
    const std::size_t qps = qp_set_.stripes_for(memory.size());
    try {
        std::shared_ptr<Registration> registration =
            mr_cache_.acquire(MrCache::Purpose::loan, memory, qp_set_, qps);
        if (!registration)
            return Lending::refused;
        loans_.push_back(
            {std::move(registration), memory.size(), cost_ + backlog_cost(sizeof(RemoteBuffer))});
    } catch (const std::bad_alloc&) {
        return Lending::refused; // Part of the stream may have gone, so the caller must hear of it.
    }
    lent_bytes_ += memory.size();
    cost_ = loans_.back().cost_before;
    send(batch, PacketKind::loan,
         bytes_of(RemoteBuffer{loans_.back().registration->remote(qp_set_, memory.data()),
                               static_cast<std::uint32_t>(memory.size()),
                               static_cast<std::uint32_t>(qps)}));
    return Lending::lent;
}

void Outflow::take_returns()
{
    for (; loans_ended_ != qp_set_.loans_returned(); ++loans_ended_) {
        if (loans_.empty())
            throw Error(EPROTO, "it returned memory that was not lent to it");
        lent_bytes_ -= loans_.front().size;
        loans_.pop_front();
    }
}

bool Outflow::has_lent(const Choice& is_chosen) const
{
    return std::any_of(loans_.begin(), loans_.end(), [&](const Lent& loan) {
        return loan.registration && is_chosen(loan.registration->extent());
    });
}

void Outflow::void_loans(const Choice& is_chosen)
{
    for (Lent& loan : loans_) {
        if (loan.registration && is_chosen(loan.registration->extent()))
            loan.registration.reset();
    }
}

bool Outflow::has_void_loans() const
{
    return std::any_of(loans_.begin(), loans_.end(),
                       [](const Lent& loan) { return !loan.registration; });
}

bool Outflow::is_delivered() const
{
    return lent_bytes_ == 0 && qp_set_.first().has_finished(stream_end_);
}

// ---- Other packets

void Outflow::notify(PacketKind kind, Bytes body)
{
    notices_.push_back({kind, {body.begin(), body.end()}});
    qp_set_.call_for_attention();
}

bool Outflow::send_notices(QueuePair::Batch& batch)
{
    for (; !notices_.empty() && may_send(notices_.front().body.size()); notices_.pop_front())
        send(batch, notices_.front().kind, notices_.front().body);
    return notices_.empty();
}

void Outflow::return_loan()
{
    ++loans_returned_;
    owes_receipt_ = true;
    qp_set_.call_for_attention();
}

bool Outflow::flush()
{
    if (!owes_receipt_ && notices_.empty())
        return true;
    QueuePair::Batch batch{qp_set_.first()};
    if (send_notices(batch) && owes_receipt_ && may_send(0))
        send(batch, PacketKind::receipt, {});
    return !owes_receipt_ && notices_.empty();
}

} // namespace weft::verbs
