#include "api/station.h"

#include "base/backoff.h"
#include "base/log.h"

namespace weft {
namespace {

void for_each_queue(const Bindings& user, auto visit)
{
    if (user.transmit)
        visit(*user.transmit);
    if (user.receive && user.receive != user.transmit)
        visit(*user.receive);
}

} // namespace

Station::Station(Plan plan, const Bindings& first)
    : no_addresses_(plan.addresses ? nullptr : std::make_unique<AddressTable>()),
      plan_(std::move(plan)), transport_(plan_.site, directory_options(), plan_.session),
      connector_(transport_, plan_.site.identity, plan_.site.settings)
{
    try {
        start(first);
    } catch (...) {
        stop();
        throw;
    }
}

Station::~Station()
{
    stop();
    try {
        connector_.close();
    } catch (const std::exception& error) {
        log::notice(concat("close could not deliver what was sent: ", error.what()));
    }
    plan_.site.counters->log();
}

Directory::Options Station::directory_options()
{
    if (!plan_.addresses)
        return {*no_addresses_};
    return {plan_.addresses->table(), plan_.addresses->context_bits(),
            (plan_.caps & FI_SOURCE) != 0,
            plan_.caps & FI_SOURCE_ERR ? std::optional{plan_.site.format} : std::nullopt};
}

// ---- Its users

// A station, its queues and its counters are one unit of progress. Under FI_THREAD_COMPLETION two
// threads may drive two queues, or a queue and a counter, so the lock has to be ready for that.
std::shared_ptr<ProgressLock> Station::choose_lock(const Bindings& first) const
{
    if (plan_.shared_receives)
        return plan_.shared_receives->lock();
    CompletionQueue* chosen = nullptr;
    std::size_t entrances = first.counters.size();
    for_each_queue(first, [&](CompletionQueue& queue) {
        ++entrances;
        if (!chosen || queue.is_in_use())
            chosen = &queue;
    });
    const bool is_fit = chosen && (entrances == 1 || chosen->is_in_use() ||
                                   chosen->lock()->callers() == Callers::concurrent);
    return is_fit ? chosen->lock() : plan_.domain.lock_for_any_thread();
}

void Station::start(const Bindings& first)
{
    {
        const std::lock_guard wiring{plan_.domain.wiring()};
        lock_ = choose_lock(first);
    }
    transport_.engine().target().expose(plan_.domain.regions(), plan_.caps & offer::remote_access);
    if (plan_.session)
        transport_.directory().add_sole();
    if (SharedReceives* shared = plan_.shared_receives) {
        const ProgressLock::Guest guest{*lock_};
        shared->add({.transport = &transport_,
                     .table = plan_.addresses ? &plan_.addresses->table() : nullptr,
                     .queue = first.receive ? &first.receive->completions() : nullptr,
                     .tallies = first.tallies,
                     .added_flags = plan_.receive_flags});
    }
    if (plan_.addresses)
        plan_.addresses->stations().add(*this);
    plan_.domain.stations().add(*this);
    attach(first);
    // With nothing to read, the application has no way to make progress.
    const bool is_undriven = !first.transmit && !first.receive && first.counters.empty();
    const bool is_automatic = plan_.domain.has_automatic_progress() || is_undriven;
    transport_.set_domain(plan_.domain.regions(), is_automatic);
    caretaker_.emplace(*lock_, transport_, connector_, plan_.domain.triggers(), is_automatic);
    exit_flush_.emplace(*lock_, transport_);
}

// Afterwards only the calling thread can reach the transport.
void Station::stop() noexcept
{
    if (!lock_)
        return;
    exit_flush_.reset();
    if (forwarding_)
        forwarding_->remove(forwarding_key_, *this);
    try {
        // While a region that is being closed can still find this station.
        const ProgressLock::Guest guest{*lock_};
        if (coll::Collectives* collectives = transport_.collectives())
            collectives->close();
        if (plan_.shared_receives)
            plan_.shared_receives->remove(transport_);
        transport_.close_target();
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
    caretaker_.reset();
    if (plan_.addresses)
        plan_.addresses->stations().remove(*this);
    plan_.domain.stations().remove(*this);
    for (const Bindings* user : std::exchange(users_, {}))
        release(*user);
}

void Station::attach(const Bindings& user)
{
    const std::lock_guard wiring{plan_.domain.wiring()};
    if (!plan_.domain.has_one_lock()) {
        bool has_second_entrance = !user.counters.empty();
        for_each_queue(
            user, [&](CompletionQueue& queue) { has_second_entrance |= queue.lock() != lock_; });
        if (has_second_entrance)
            lock_->admit_any_thread();
        for_each_queue(user, [&](CompletionQueue& queue) { queue.share_lock(lock_); });
    }
    {
        const ProgressLock::Guest guest{*lock_};
        users_.push_back(&user);
        report_to_users();
        for_each_queue(user, [&](CompletionQueue& queue) { queue.attach(transport_); });
    }
    for (EventCounter* counter : user.counters)
        counter->add_station(*this);
}

void Station::detach(const Bindings& user)
{
    {
        const ProgressLock::Guest guest{*lock_};
        std::erase(users_, &user);
        report_to_users();
    }
    release(user);
}

// What the other users still need stays.
void Station::release(const Bindings& user)
{
    const std::lock_guard wiring{plan_.domain.wiring()};
    for (EventCounter* counter : user.counters)
        counter->remove_station(*this);
    const ProgressLock::Guest guest{*lock_};
    for_each_queue(user, [&](CompletionQueue& queue) {
        if (std::none_of(users_.begin(), users_.end(), [&](const Bindings* other) {
                return other->transmit == &queue || other->receive == &queue;
            }))
            queue.detach(transport_);
    });
}

// Users have different directions, or else the same queue and no tallies.
void Station::report_to_users()
{
    Completions* transmit = nullptr;
    Completions* receive = nullptr;
    Tallies tallies;
    for (const Bindings* user : users_) {
        transmit = user->transmit ? &user->transmit->completions() : transmit;
        receive = user->receive ? &user->receive->completions() : receive;
        for (std::uint64_t kinds = Tallies::kinds; kinds != 0; kinds &= kinds - 1)
            tallies[kinds] = user->tallies[kinds] ? user->tallies[kinds] : tallies[kinds];
    }
    transport_.engine().report_to(transmit, receive, tallies);
    for (const Bindings* user : users_)
        for_each_queue(*user, std::mem_fn(&CompletionQueue::review_transports));
}

void Station::set_dscp(std::uint8_t dscp)
{
    const ProgressLock::Guest guest{*lock_};
    plan_.site.settings.dscp = dscp;
}

// ---- Calls

void Station::answer_for(std::shared_ptr<Forwarding> forwarding, Forwarding::Key key)
{
    forwarding_ = std::move(forwarding);
    forwarding_key_ = key;
    forwarding_->add(key, *this);
}

void Station::let_in(Call call)
{
    connector_.let_in(std::move(call));
    transport_.alarm().summon();
}

// ---- Ending in part

std::vector<Contact*> Station::owed_contacts(const PeerTest& matter)
{
    std::vector<Contact*> owed;
    for (Contact& contact : transport_.directory().contacts()) {
        if ((contact.has_incomplete() || !contact.held_back.empty()) &&
            (!matter || matter(contact)))
            owed.push_back(&contact);
    }
    return owed;
}

void Station::finish_sending(const PeerTest& matter)
{
    Engine& engine = transport_.engine();
    const Duration timeout = plan_.site.settings.timeout;
    for (Patience patience{timeout};; patience.pause()) {
        const ProgressLock::Guest guest{*lock_};
        const std::vector<Contact*> owed = owed_contacts(matter);
        engine.set_hurrying(!owed.empty());
        if (owed.empty())
            return;
        StreamPosition moved = 0;
        for (Contact* contact : owed) {
            moved += contact->bytes_moved();
            if (contact->state == PeerState::open)
                engine.agenda().add(*contact);
        }
        if (patience.is_exhausted(moved)) {
            for (Contact* contact : owed) {
                transport_.declare_dead(
                    *contact, FI_ETIMEDOUT,
                    concat("closing gives up on it after ", timeout,
                           " (FI_WEFT_TIMEOUT); what was last sent to it is not delivered"));
            }
        }
        transport_.progress();
    }
}

void Station::hang_up()
{
    const ProgressLock::Guest guest{*lock_};
    if (plan_.shared_receives)
        plan_.shared_receives->remove(transport_);
    transport_.let_go_of_receives();
    transport_.close_target();
    transport_.engine().close();
    for (Contact& contact : transport_.directory().contacts())
        transport_.engine().take_leave(contact);
    transport_.flush_all();
    transport_.alarm().set();
}

// ---- The address vector

void Station::on_inserted(std::span<const AddressTable::Entry> entries)
{
    if (!transport_.directory().has_strangers())
        return;
    const ProgressLock::Guest guest{*lock_};
    for (const AddressTable::Entry& entry : entries) {
        if (entry.address != FI_ADDR_NOTAVAIL)
            transport_.directory().on_inserted(entry.address, entry.name.key());
    }
}

void Station::on_removed(std::span<const AddressTable::Entry> entries)
{
    const ProgressLock::Guest guest{*lock_};
    for (const AddressTable::Entry& entry : entries)
        transport_.directory().on_removed(entry.address, entry.name.key());
}

void Station::on_renamed(fi_addr_t address)
{
    const ProgressLock::Guest guest{*lock_};
    transport_.directory().on_renamed(address);
}

} // namespace weft
