#include "worker/worker.h"

#include "base/log.h"
#include "base/os/backoff.h"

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

Worker::Worker(Plan plan, const Bindings& first)
    : no_addresses_(plan.addresses ? nullptr : std::make_unique<AddressTable>()),
      plan_(std::move(plan)), data_path_(plan_.config, peer_table_options(), plan_.session),
      connection_manager_(data_path_, plan_.config.identity, plan_.config.settings)
{
    try {
        start(first);
    } catch (...) {
        stop();
        throw;
    }
}

Worker::~Worker()
{
    stop();
    try {
        connection_manager_.close();
    } catch (const std::exception& error) {
        log::notice(concat("close could not deliver what was sent: ", error.what()));
    }
    plan_.config.counters->log();
}

PeerTable::Options Worker::peer_table_options()
{
    if (!plan_.addresses)
        return {*no_addresses_};
    return {plan_.addresses->table(), plan_.addresses->context_bits(),
            (plan_.caps & FI_SOURCE) != 0,
            plan_.caps & FI_SOURCE_ERR ? std::optional{plan_.config.format} : std::nullopt};
}

// ---- Its users

// A worker, its queues and its counters are one unit of progress. Under FI_THREAD_COMPLETION two
// threads may drive two queues, or a queue and a counter, so the lock has to be ready for that.
std::shared_ptr<ProgressLock> Worker::choose_lock(const Bindings& first) const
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

void Worker::start(const Bindings& first)
{
    {
        const std::lock_guard wiring{plan_.domain.wiring()};
        lock_ = choose_lock(first);
    }
    data_path_.engine().target().expose(plan_.domain.regions(), plan_.caps & attr::remote_access);
    if (plan_.session)
        data_path_.peer_table().add_sole();
    if (SharedReceives* shared = plan_.shared_receives) {
        const ProgressLock::Guest guest{*lock_};
        shared->add({.data_path = &data_path_,
                     .table = plan_.addresses ? &plan_.addresses->table() : nullptr,
                     .queue = first.receive ? &first.receive->completions() : nullptr,
                     .counter_set = first.counter_set,
                     .added_flags = plan_.receive_flags});
    }
    if (plan_.addresses)
        plan_.addresses->workers().add(*this);
    plan_.domain.workers().add(*this);
    attach(first);
    // With nothing to read, the application has no way to make progress.
    const bool is_undriven = !first.transmit && !first.receive && first.counters.empty();
    const bool is_automatic = plan_.domain.has_automatic_progress() || is_undriven;
    data_path_.set_domain(plan_.domain.regions(), is_automatic);
    progress_thread_.emplace(*lock_, data_path_, connection_manager_, plan_.domain.triggers(),
                             is_automatic);
    exit_flush_.emplace(*lock_, data_path_);
}

// Afterwards only the calling thread can reach the data path.
void Worker::stop() noexcept
{
    if (!lock_)
        return;
    exit_flush_.reset();
    if (forwarding_)
        forwarding_->remove(forwarding_key_, *this);
    try {
        // While a region that is being closed can still find this worker.
        const ProgressLock::Guest guest{*lock_};
        if (coll::Collectives* collectives = data_path_.collectives())
            collectives->close();
        if (plan_.shared_receives)
            plan_.shared_receives->remove(data_path_);
        data_path_.close_target();
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
    progress_thread_.reset();
    if (plan_.addresses)
        plan_.addresses->workers().remove(*this);
    plan_.domain.workers().remove(*this);
    for (const Bindings* user : std::exchange(users_, {}))
        release(*user);
}

void Worker::attach(const Bindings& user)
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
        for_each_queue(user, [&](CompletionQueue& queue) { queue.attach(data_path_); });
    }
    for (EventCounter* counter : user.counters)
        counter->add_worker(*this);
}

void Worker::detach(const Bindings& user)
{
    {
        const ProgressLock::Guest guest{*lock_};
        std::erase(users_, &user);
        report_to_users();
    }
    release(user);
}

// What the other users still need stays.
void Worker::release(const Bindings& user)
{
    const std::lock_guard wiring{plan_.domain.wiring()};
    for (EventCounter* counter : user.counters)
        counter->remove_worker(*this);
    const ProgressLock::Guest guest{*lock_};
    for_each_queue(user, [&](CompletionQueue& queue) {
        if (std::none_of(users_.begin(), users_.end(), [&](const Bindings* other) {
                return other->transmit == &queue || other->receive == &queue;
            }))
            queue.detach(data_path_);
    });
}

// Users have different directions, or else the same queue and no counters.
void Worker::report_to_users()
{
    Completions* transmit = nullptr;
    Completions* receive = nullptr;
    CounterSet counter_set;
    for (const Bindings* user : users_) {
        transmit = user->transmit ? &user->transmit->completions() : transmit;
        receive = user->receive ? &user->receive->completions() : receive;
        for (std::uint64_t kinds = CounterSet::kinds; kinds != 0; kinds &= kinds - 1)
            counter_set[kinds] =
                user->counter_set[kinds] ? user->counter_set[kinds] : counter_set[kinds];
    }
    data_path_.engine().report_to(transmit, receive, counter_set);
    for (const Bindings* user : users_)
        for_each_queue(*user, std::mem_fn(&CompletionQueue::review_data_paths));
}

void Worker::set_dscp(std::uint8_t dscp)
{
    const ProgressLock::Guest guest{*lock_};
    plan_.config.settings.dscp = dscp;
}

// ---- Calls

void Worker::answer_for(std::shared_ptr<Forwarding> forwarding, Forwarding::Key key)
{
    forwarding_ = std::move(forwarding);
    forwarding_key_ = key;
    forwarding_->add(key, *this);
}

void Worker::let_in(IncomingConnection call)
{
    connection_manager_.let_in(std::move(call));
    data_path_.alarm().summon();
}

// ---- Ending in part

std::vector<PeerConnection*> Worker::owed_peers(const PeerTest& matter)
{
    std::vector<PeerConnection*> owed;
    for (PeerConnection& peer : data_path_.peer_table().peers()) {
        if ((peer.has_incomplete() || !peer.pending.queue.empty()) && (!matter || matter(peer)))
            owed.push_back(&peer);
    }
    return owed;
}

void Worker::finish_sending(const PeerTest& matter)
{
    Engine& engine = data_path_.engine();
    const Duration timeout = plan_.config.settings.timeout;
    for (StallTimeout stall{timeout};; stall.pause()) {
        const ProgressLock::Guest guest{*lock_};
        const std::vector<PeerConnection*> owed = owed_peers(matter);
        engine.set_hurrying(!owed.empty());
        if (owed.empty())
            return;
        StreamPosition moved = 0;
        for (PeerConnection* peer : owed) {
            moved += peer->bytes_moved();
            if (peer->state == PeerState::open)
                engine.ready_list().add(*peer);
        }
        if (stall.has_expired(moved)) {
            for (PeerConnection* peer : owed) {
                data_path_.declare_dead(
                    *peer, FI_ETIMEDOUT,
                    concat("closing gives up on it after ", timeout,
                           " (FI_WEFT_TIMEOUT); what was last sent to it is not delivered"));
            }
        }
        data_path_.progress();
    }
}

void Worker::hang_up()
{
    const ProgressLock::Guest guest{*lock_};
    if (plan_.shared_receives)
        plan_.shared_receives->remove(data_path_);
    data_path_.let_go_of_receives();
    data_path_.close_target();
    data_path_.engine().close();
    for (PeerConnection& peer : data_path_.peer_table().peers())
        data_path_.engine().take_leave(peer);
    data_path_.flush_all();
    data_path_.alarm().set();
}

// ---- The address vector

void Worker::on_inserted(std::span<const AddressTable::Entry> entries)
{
    if (!data_path_.peer_table().has_strangers())
        return;
    const ProgressLock::Guest guest{*lock_};
    for (const AddressTable::Entry& entry : entries) {
        if (entry.address != FI_ADDR_NOTAVAIL)
            data_path_.peer_table().on_inserted(entry.address, entry.name.key());
    }
}

void Worker::on_removed(std::span<const AddressTable::Entry> entries)
{
    const ProgressLock::Guest guest{*lock_};
    for (const AddressTable::Entry& entry : entries)
        data_path_.peer_table().on_removed(entry.address, entry.name.key());
}

void Worker::on_renamed(fi_addr_t address)
{
    const ProgressLock::Guest guest{*lock_};
    data_path_.peer_table().on_renamed(address);
}

} // namespace weft
