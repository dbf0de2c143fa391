#include "link/verbs/queue_pair_set.h"

#include "base/log.h"

namespace weft::verbs {

RailSet rails_of(const Stripes& stripes)
{
    RailSet rails{};
    for (const QueuePair* qp : stripes.all())
        rails[qp->place()] = &qp->rail();
    return rails;
}

QueuePairSet::~QueuePairSet()
{
    for (const auto& qp : all_)
        qp->is_held_by_kernel = false;
    halt();
    ready_list_.exclude(*this);
}

QueuePair* QueuePairSet::find(std::size_t place, bool is_starter) const
{
    const auto found = std::ranges::find_if(all_, [&](const auto& qp) {
        return qp->place() == place && (qp->role() == QpRole::starter) == is_starter;
    });
    return found == all_.end() ? nullptr : found->get();
}

QueuePair* QueuePairSet::find_open(QpId id) const
{
    QueuePair* qp = id == 0 ? starter_ : find(id - 1, false);
    return qp && qp->state() == QueuePair::State::open ? qp : nullptr;
}

QueuePair& QueuePairSet::add(Rail& rail, std::size_t place, QpRole role)
{
    return *all_.emplace_back(std::make_unique<QueuePair>(*this, rail, place, role));
}

void QueuePairSet::remove(QueuePair& qp)
{
    qp.halt(); // First, since that may collect completions of the others.
    std::erase_if(all_, [&](const auto& one) { return one.get() == &qp; });
}

void QueuePairSet::start(std::size_t place)
{
    QueuePair* starter = find(place, true);
    while (all_.size() > 1)
        remove(all_.front().get() == starter ? *all_.back() : *all_.front());
    starter_ = starter;
    stripes_.add(*starter);
    has_ended_ = starter->state() == QueuePair::State::failed;
    if (!has_ended_)
        fault_.clear();
    schedule();
}

[[gnu::noinline]] void QueuePairSet::on_open()
{
    if (!is_started())
        return;
    for (const auto& qp : all_) {
        if (qp->state() != QueuePair::State::open)
            continue;
        if (qp->role() == QpRole::main)
            main_ = qp.get();
        else if (qp->role() == QpRole::stripe && std::ranges::count(stripes_.all(), qp.get()) == 0)
            stripes_.add(*qp);
    }
    schedule();
}

void QueuePairSet::on_failure(const QueuePair& qp, bool was_open, std::string_view cause)
{
    if (is_started() && !has_ended_ && !was_open && &qp != starter_) {
        if (cause != no_fault)
            log::warn(concat("a peer goes without ", qp.rail().adapter().text(), ": ", cause));
        return;
    }
    has_ended_ |= is_started();
    schedule();
    if (cause != no_fault)
        note_fault(&qp.rail(), cause);
}

QueuePair& QueuePairSet::successor_of(const QueuePair& qp) const
{
    if (&qp != starter_ || !main_)
        throw Error(EPROTO, "it moved to a queue pair that is not open");
    return *main_;
}

Stripes QueuePairSet::stripes_for(std::size_t size)
{
    if (size < smallest_striped)
        return {{&sending()}, 1};
    if (stripes_.count + std::ranges::count(rails, nullptr) < most_rails)
        wish_for_more();
    return stripes_;
}

void QueuePairSet::stop()
{
    has_ended_ = true;
    for (const auto& qp : all_) {
        if (!qp->is_held_by_kernel)
            qp->stop();
    }
}

void QueuePairSet::halt()
{
    stop();
    for (const auto& qp : all_) {
        if (!qp->is_held_by_kernel)
            qp->halt();
    }
    schedule();
}

void QueuePairSet::abandon(LinkCounters& unread)
{
    halt();
    counters_ = &unread;
    starter_ = nullptr;
    ready_list_.exclude(*this);
}

void QueuePairSet::note_fault(const Rail* rail, std::string_view cause)
{
    try {
        if (!is_started() || fault_.empty())
            append_item(fault_, concat(rail ? rail->adapter().text() + ": " : "", cause), "; ");
    } catch (const std::bad_alloc&) {
        fault_ = "no memory"; // which needs none
    }
}

} // namespace weft::verbs
