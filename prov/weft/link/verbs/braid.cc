#include "link/verbs/braid.h"

namespace weft::verbs {

Braid::~Braid()
{
    halt();
    while (take_packet()) {
    }
    if (agenda_.is_listed(*this))
        agenda_.remove(*this);
}

Strand& Braid::add_strand(Rail& rail, std::size_t place, bool is_first)
{
    const auto later = std::find_if(strands_.begin(), strands_.end(),
                                    [&](const auto& strand) { return strand->place() >= place; });
    if (later != strands_.end() && (*later)->place() == place)
        throw Error(EISCONN, "that rail is connected already");
    return **strands_.insert(later, std::make_unique<Strand>(*this, rail, place, is_first));
}

void Braid::start(const Rails& places)
{
    const auto is_unwanted = [&](const auto& strand) { return !places[strand->place()].get(); };
    // First, since halting one may bring news for the others.
    for (const auto& strand : strands_) {
        if (is_unwanted(strand))
            strand->halt();
    }
    std::erase_if(strands_, is_unwanted);
    const auto wanted = std::count_if(places.begin(), places.end(), [](const RailAddress& place) {
        return place.get().has_value();
    });
    if (strands_.empty() || std::ssize(strands_) != wanted)
        throw Error(ECONNABORTED, "it has connected by verbs to something else");

    // The queue pairs need librdmacm no more, and hanging up is safest while the network works.
    for (const auto& strand : strands_)
        strand->call_id.reset();
    is_started_ = true;
    has_ended_ = std::any_of(strands_.begin(), strands_.end(), [](const auto& strand) {
        return strand->state() != Strand::State::connected;
    });
    if (!has_ended_)
        fault_.clear();
    call_for_attention();
}

Lease Braid::take_packet()
{
    Lease packet{arrived_.front()};
    if (packet)
        arrived_.remove(*packet);
    return packet;
}

void Braid::halt()
{
    has_ended_ = true;
    if (std::exchange(is_halted_, true))
        return;
    for (const auto& strand : strands_)
        strand->halt();
    call_for_attention();
}

void Braid::on_packet(Strand& strand, PacketHeader header, Lease packet)
{
    if (!is_started_ || &strand != &first())
        return strand.reject("the peer sent a packet out of turn");
    has_heard_ = true;
    loans_returned_ = header.loans_returned;
    packet->kind = header.kind;
    arrived_.push_back(*packet.release());
    call_for_attention();
}

void Braid::on_failure(const Strand& strand, std::string_view cause)
{
    if (is_halted_)
        return;
    has_ended_ = is_started_;
    call_for_attention();
    if (cause == no_fault)
        return;
    try {
        note_fault(concat(strand.rail().adapter().text(), ": ", cause));
    } catch (const std::bad_alloc&) {
        fault_ = "no memory"; // which needs none
    }
}

void Braid::note_fault(std::string_view cause)
{
    if (!is_started_ || fault_.empty())
        append_item(fault_, cause, "; ");
}

} // namespace weft::verbs
