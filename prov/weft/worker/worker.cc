#include "worker/worker.h"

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

Worker::Worker(Plan plan, const Bindings& first)
    : no_addresses_(plan.addresses.table ? nullptr : std::make_unique<AddressTable>()),
      plan_(std::move(plan))
{
    try {
        start(first);
    } catch (...) {
        stop();
        throw;
    }
}

// ---- Its users

// A worker, its queues and its counters are one unit of progress. Under FI_THREAD_COMPLETION two
// threads may drive two queues, or a queue and a counter, so the lock has to be ready for that.
std::shared_ptr<ProgressLock> Worker::choose_lock(const Bindings& first) const
{
    if (plan_.shared_receives)
        return plan_.shared_receives->lock();
    PolledQueue* chosen = nullptr;
    std::size_t entrances = first.counters.size();
    for_each_queue(first, [&](PolledQueue& queue) {
        ++entrances;
        if (!chosen || queue.is_in_use() || (queue.has_changed_lock() && !chosen->is_in_use()))
            chosen = &queue;
    });
    const bool is_fit = chosen && (entrances == 1 || chosen->is_in_use() ||
                                   chosen->lock()->callers() == Callers::concurrent);
    return is_fit ? chosen->lock() : plan_.domain.lock_for_any_thread();
}

void Worker::join_poll_set(const Bindings& first, bool is_automatic)
{
    const std::lock_guard binding{plan_.domain.bind_mutex()};
    std::shared_ptr<ProgressLock> lock = choose_lock(first);
    const Settings& settings = plan_.config.settings;
    PolledQueue* queue = first.receive ? first.receive : first.transmit;
    const bool may_share = plan_.has_one_user && queue && !has_shared_addresses() &&
                           identity().type() != EndpointType::datagram;
    const Completions* receive_queue = first.receive ? &first.receive->completions() : nullptr;
    for (PollSet* set : may_share ? queue->poll_sets() : std::span<PollSet* const>{}) {
        if (set->is_shareable && set->lock() == lock && set->receive_queue == receive_queue &&
            set->settings() == settings) {
            poll_set_ = set->shared_from_this();
            return;
        }
    }
    poll_set_ = plan_.domain.open_poll_set(std::move(lock), settings, is_automatic);
    poll_set_->is_shareable = may_share;
    poll_set_->receive_queue = may_share ? receive_queue : nullptr;
}

void Worker::start(const Bindings& first)
{
    // With nothing to read, the application has no way to make progress.
    const bool is_undriven = !first.transmit && !first.receive && first.counters.empty();
    const bool is_automatic = plan_.domain.has_automatic_progress() || is_undriven;
    join_poll_set(first, is_automatic);

    const Addresses& addresses = plan_.addresses;
    const PeerTable::Options options{
        addresses.table ? *addresses.table : *no_addresses_, addresses.context_bits,
        addresses.table && (plan_.caps & FI_SOURCE),
        addresses.table && (plan_.caps & FI_SOURCE_ERR) ? std::optional{plan_.config.format}
                                                        : std::nullopt};
    {
        const ProgressLock::Guest guest{lock()};
        data_path_ =
            std::make_unique<DataPath>(*poll_set_, plan_.config, options, plan_.session,
                                       BacklogReview::Domain{plan_.domain.regions(), is_automatic});
        Engine& engine = data_path_->engine();
        engine.target().expose(plan_.domain.regions(),
                               plan_.caps & (FI_REMOTE_READ | FI_REMOTE_WRITE));
        if (plan_.session) {
            data_path_->peer_table().add_sole();
        } else if (plan_.caps & (FI_RMA | FI_ATOMIC)) {
            // Page faults would add 50 us to the first access. A server with a thousand connected
            // endpoints should not pay for each in advance.
            engine.initiator().reserve();
            engine.target().reserve();
        }
        if (SharedReceives* shared = plan_.shared_receives) {
            shared->add({.data_path = data_path_.get(),
                         .table = addresses.table,
                         .queue = first.receive ? &first.receive->completions() : nullptr,
                         .counter_set = first.counter_set,
                         .added_flags = plan_.receive_flags});
        }
    }
    if (addresses.workers)
        addresses.workers->add(*this);
    plan_.domain.data_paths().add(*data_path_);
    attach(first);
    exit_flush_.emplace(*data_path_);
    plan_.config.counters->set_has_queues(true);

    // Only now, since a peer's first message needs all of the above.
    const ProgressLock::Guest guest{lock()};
    data_path_->connection_manager().listen();
}

void Worker::stop() noexcept
{
    if (!data_path_)
        return;
    plan_.config.counters->set_has_queues(false);
    exit_flush_.reset();
    if (forwarding_)
        forwarding_->remove(forwarding_key_, data_path_->connection_manager());
    try {
        // While a region that is being closed can still find this data path.
        const ProgressLock::Guest guest{lock()};
        if (coll::Collectives* collectives = data_path_->collectives())
            collectives->close();
        if (plan_.shared_receives)
            plan_.shared_receives->remove(*data_path_);
        data_path_->close_target();
        data_path_->engine().close(); // or a read of the queue could still fill its receives
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
    if (plan_.addresses.workers)
        plan_.addresses.workers->remove(*this);
    plan_.domain.data_paths().remove(*data_path_);
    for (const Bindings* user : std::exchange(users_, {}))
        release(*user);
    try {
        flush_and_close();
    } catch (const std::exception& error) {
        log::notice(concat("close could not deliver what was sent: ", error.what()));
    }
    {
        const ProgressLock::Guest guest{lock()};
        data_path_.reset();
    }
    plan_.config.counters->log();
}

// It does the progress thread's work itself, since that has been stopped if the process is exiting.
void Worker::flush_and_close()
{
    ConnectionManager& manager = data_path_->connection_manager();
    for (Backoff backoff;; backoff.pause()) {
        const ProgressLock::Guest guest{lock()};
        manager.begin_close();
        poll_set_->serve_in_passing(Clock::now());
        if (poll_set_->progress())
            backoff = {};
        if (manager.has_closed())
            return manager.report_undelivered();
    }
}

void Worker::attach(const Bindings& user)
{
    const std::lock_guard binding{plan_.domain.bind_mutex()};
    if (!plan_.domain.has_one_lock()) {
        bool has_second_entrance = !user.counters.empty();
        for_each_queue(user, [&](PolledQueue& queue) {
            has_second_entrance |= queue.lock() != poll_set_->lock();
        });
        if (has_second_entrance)
            lock().admit_any_thread();
        for_each_queue(user, [&](PolledQueue& queue) { queue.share_lock(poll_set_->lock()); });
    }
    // All or nothing, since release() would otherwise take away what a sibling has attached.
    std::ranges::for_each(user.counters, &PolledCounter::reserve);
    {
        const ProgressLock::Guest guest{lock()};
        for_each_queue(user, std::mem_fn(&PolledQueue::reserve));
        users_.push_back(&user);
        report_to_users();
        for_each_queue(user, [&](PolledQueue& queue) { queue.attach(*poll_set_); });
    }
    for (PolledCounter* counter : user.counters)
        counter->attach(*poll_set_);
}

void Worker::detach(const Bindings& user)
{
    {
        const ProgressLock::Guest guest{lock()};
        std::erase(users_, &user);
        report_to_users();
    }
    release(user);
}

void Worker::release(const Bindings& user)
{
    const std::lock_guard binding{plan_.domain.bind_mutex()};
    for (PolledCounter* counter : user.counters)
        counter->detach(*poll_set_);
    const ProgressLock::Guest guest{lock()};
    for_each_queue(user, [&](PolledQueue& queue) { queue.detach(*poll_set_); });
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
    data_path_->engine().report_to(transmit, receive, counter_set);
    if (!poll_set_->is_shareable && !has_shared_addresses())
        poll_set_->receive_queue = receive;
    for (const Bindings* user : users_)
        for_each_queue(*user, std::mem_fn(&PolledQueue::review_poll_sets));
}

void Worker::set_dscp(std::uint8_t dscp)
{
    const ProgressLock::Guest guest{lock()};
    plan_.config.settings.dscp = dscp;
}

void Worker::accept_from(std::shared_ptr<Forwarding> forwarding, Forwarding::Key key)
{
    forwarding_ = std::move(forwarding);
    forwarding_key_ = key;
    forwarding_->add(key, data_path_->connection_manager(), lock());
}

// ---- Ending in part

void Worker::finish_sending(const PeerTest& matter)
{
    Engine& engine = data_path_->engine();
    const Duration timeout = plan_.config.settings.timeout;
    for (StallTimeout stall{timeout};; stall.pause()) {
        const ProgressLock::Guest guest{lock()};
        std::vector<PeerConnection*> owed;
        for (PeerConnection& peer : data_path_->peer_table().peers()) {
            if ((peer.has_incomplete() || !peer.pending.queue.empty()) && (!matter || matter(peer)))
                owed.push_back(&peer);
        }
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
                data_path_->declare_dead(
                    *peer, FI_ETIMEDOUT,
                    concat("closing gives up on it after ", timeout,
                           " (FI_WEFT_TIMEOUT); what was last sent to it is not delivered"));
            }
        }
        poll_set_->progress();
    }
}

void Worker::hang_up()
{
    const ProgressLock::Guest guest{lock()};
    if (plan_.shared_receives)
        plan_.shared_receives->remove(*data_path_);
    data_path_->cancel_receives();
    data_path_->close_target();
    data_path_->engine().close();
    for (PeerConnection& peer : data_path_->peer_table().peers())
        data_path_->engine().take_leave(peer);
    poll_set_->catch_up();
    poll_set_->alarm().set();
}

// ---- The address vector

void Worker::on_inserted(std::span<const AddressTable::Entry> entries)
{
    if (!data_path_->peer_table().has_strangers())
        return;
    const ProgressLock::Guest guest{lock()};
    for (const AddressTable::Entry& entry : entries) {
        if (entry.address != FI_ADDR_NOTAVAIL)
            data_path_->peer_table().on_inserted(entry.address, entry.name.key());
    }
}

void Worker::on_removed(std::span<const AddressTable::Entry> entries)
{
    const ProgressLock::Guest guest{lock()};
    for (const AddressTable::Entry& entry : entries)
        data_path_->peer_table().on_removed(entry.address, entry.name.key());
}

void Worker::on_renamed(fi_addr_t address)
{
    const ProgressLock::Guest guest{lock()};
    data_path_->peer_table().on_renamed(address);
}

} // namespace weft
