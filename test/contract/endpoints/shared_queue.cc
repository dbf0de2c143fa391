#include "shared_queue.h"

namespace weft::test {
namespace {

Event sleep_for_event(const Events& events, std::uint32_t kind)
{
    std::optional<Event> event = events.take(patience_ms);
    if (!event)
        fail("no event has come");
    const Note note{"text", event->text};
    CHECK_EQ(event->kind, kind);
    return std::move(*event);
}

} // namespace

Sibling::Sibling(SharedDomain domain, fi_info& info) : Poster{std::move(domain)}
{
    fid_ep* opened = nullptr;
    CHECK_EQ(fi_endpoint(domain_->domain.get(), &info, &opened, this), 0);
    ep_.reset(opened);
}

SharedQueue::SharedQueue(SharedDomain domain)
    : domain{std::move(domain)}, events{*this->domain}, cq_{this->domain->open_cq()},
      counter_{this->domain->options.counted != 0 ? this->domain->open_counter() : nullptr}
{}

Sibling& SharedQueue::open(fi_info& info)
{
    const auto add = [&] { siblings_.emplace_back(domain, info); };
    if (counters_)
        add();
    else
        counters_.emplace(add);
    fid_ep* ep = siblings_.back().ep();
    CHECK_EQ(fi_ep_bind(ep, &cq_->fid, FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_ep_bind(ep, &events.eq()->fid, 0), 0);
    if (counter_)
        CHECK_EQ(fi_ep_bind(ep, &counter_->fid, domain->options.counted), 0);
    CHECK_EQ(fi_enable(ep), 0);
    return siblings_.back();
}

Sibling& SharedQueue::connect(const Name& listener)
{
    Sibling& sibling = open(*domain->info);
    CHECK_EQ(fi_connect(sibling.ep(), listener.data(), nullptr, 0), 0);
    await_connection(sibling);
    return sibling;
}

Sibling& SharedQueue::accept(const Listener& listener)
{
    Sibling& sibling = open(*sleep_for_event(listener.events, FI_CONNREQ).info);
    CHECK_EQ(fi_accept(sibling.ep(), nullptr, 0), 0);
    await_connection(sibling);
    return sibling;
}

Sibling& SharedQueue::admit(const Listener& listener, const Side& caller)
{
    caller.connect(listener.name);
    Sibling& sibling = accept(listener);
    caller.expect(FI_CONNECTED);
    return sibling;
}

void SharedQueue::await_connection(const Sibling& sibling) const
{
    CHECK_EQ(sleep_for_event(events, FI_CONNECTED).source, &sibling.id());
}

void SharedQueue::poll()
{
    while (take_entry_from(cq())) {
    }
}

} // namespace weft::test
