#include "link/verbs/queue_pair_set.h"

namespace weft::verbs {

QueuePairSet::~QueuePairSet()
{
    halt();
    while (take_packet()) {
    }
    if (ready_list_.is_listed(*this))
        ready_list_.remove(*this);
}

QueuePair& QueuePairSet::add_qp(Rail& rail, std::size_t place, bool is_first)
{
    const auto later = std::find_if(qps_.begin(), qps_.end(),
                                    [&](const auto& qp) { return qp->place() >= place; });
    if (later != qps_.end() && (*later)->place() == place)
        throw Error(EISCONN, "that rail is connected already");
    return **qps_.insert(later, std::make_unique<QueuePair>(*this, rail, place, is_first));
}

void QueuePairSet::start(const Rails& places)
{
    const auto is_unwanted = [&](const auto& qp) { return !places[qp->place()].get(); };
    // First, since halting one may bring news for the others.
    for (const auto& qp : qps_) {
        if (is_unwanted(qp))
            qp->halt();
    }
    std::erase_if(qps_, is_unwanted);
    const auto wanted = std::count_if(places.begin(), places.end(), [](const RailAddress& place) {
        return place.get().has_value();
    });
    if (qps_.empty() || std::ssize(qps_) != wanted)
        throw Error(ECONNABORTED, "it has connected by verbs to something else");

    // The queue pairs need librdmacm no more, and hanging up is safest while the network works.
    for (const auto& qp : qps_)
        qp->call_id.reset();
    is_started_ = true;
    has_ended_ = std::any_of(qps_.begin(), qps_.end(), [](const auto& qp) {
        return qp->state() != QueuePair::State::connected;
    });
    if (!has_ended_)
        fault_.clear();
    call_for_attention();
}

Lease QueuePairSet::take_packet()
{
    Lease packet{arrived_.front()};
    if (packet)
        arrived_.remove(*packet);
    return packet;
}

void QueuePairSet::halt()
{
    has_ended_ = true;
    if (std::exchange(is_halted_, true))
        return;
    for (const auto& qp : qps_)
        qp->halt();
    call_for_attention();
}

void QueuePairSet::on_packet(QueuePair& qp, PacketHeader header, Lease packet)
{
    if (!is_started_ || &qp != &first())
        return qp.reject("the peer sent a packet out of turn");
    has_heard_ = true;
    loans_returned_ = header.loans_returned;
    packet->kind = header.kind;
    arrived_.push_back(*packet.release());
    call_for_attention();
}

void QueuePairSet::on_failure(const QueuePair& qp, std::string_view cause)
{
    if (is_halted_)
        return;
    has_ended_ = is_started_;
    call_for_attention();
    if (cause == no_fault)
        return;
    try {
        note_fault(concat(qp.rail().adapter().text(), ": ", cause));
    } catch (const std::bad_alloc&) {
        fault_ = "no memory"; // which needs none
    }
}

void QueuePairSet::note_fault(std::string_view cause)
{
    if (!is_started_ || fault_.empty())
        append_item(fault_, cause, "; ");
}

} // namespace weft::verbs
