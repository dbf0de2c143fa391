#include "worker/progress_domain.h"

#include "worker/queue_listing.h"

namespace weft {

class ProgressDomain::WatchedSet final : public PollSet {
public:
    WatchedSet(ProgressDomain& domain, std::shared_ptr<ProgressThread> thread,
               std::shared_ptr<ProgressLock> lock, const Settings& settings, bool is_automatic)
        : PollSet(std::move(lock), settings), domain_(domain),
          task_(std::move(thread), *this, is_automatic)
    {
        domain_.poll_sets_.add(*this);
        count_sets();
    }

    ~WatchedSet()
    {
        domain_.poll_sets_.remove(*this);
        count_sets();
    }

private:
    void count_sets()
    {
        const auto sets = domain_.poll_sets_.hold();
        domain_.has_siblings_ = domain_.has_automatic_progress_ && sets.size() > 1;
    }

    ProgressDomain& domain_;
    ProgressThread::Task task_;
};

ProgressDomain::ProgressDomain(fi_threading threading, bool has_automatic_progress)
    : has_automatic_progress_(has_automatic_progress), threading_(threading),
      lock_(threading == FI_THREAD_DOMAIN ? std::make_shared<ProgressLock>(Callers::serialized)
                                          : nullptr)
{}

std::shared_ptr<ProgressLock> ProgressDomain::lock_for_new_queue() const
{
    return threading_ == FI_THREAD_COMPLETION ? std::make_shared<ProgressLock>(Callers::serialized)
                                              : lock_for_any_thread();
}

std::shared_ptr<ProgressLock> ProgressDomain::lock_for_any_thread() const
{
    return lock_ ? lock_ : std::make_shared<ProgressLock>(Callers::concurrent);
}

std::shared_ptr<PollSet> ProgressDomain::open_poll_set(std::shared_ptr<ProgressLock> lock,
                                                       const Settings& settings, bool is_automatic)
{
    std::shared_ptr<ProgressThread> thread = thread_.lock();
    if (!thread)
        thread_ = thread =
            std::make_shared<ProgressThread>([this](const Caller& caller) { after_visit(caller); });
    return std::make_shared<WatchedSet>(*this, std::move(thread), std::move(lock), settings,
                                        is_automatic);
}

void ProgressDomain::after_visit(const Caller& caller)
{
    triggers_.start_due(caller);

    // weft_stat asks for the queues through each endpoint's page. Looking at thousands of those is
    // most of what an idle process does, so it is done as seldom as weft_stat's patience allows.
    constexpr std::chrono::microseconds shortest_period{50'000};
    constexpr std::chrono::microseconds longest_period{1'000'000};
    constexpr std::chrono::microseconds period_for_each{500};
    const Instant now = Clock::now();
    if (now < next_listing_.load())
        return;
    const auto data_paths = data_paths_.try_hold();
    for (DataPath* data_path : data_paths) {
        const PublishedCounters& counters = *data_path->config().counters;
        if (counters.are_queues_wanted()) {
            caller.enter(data_path->lock(), [&] {
                counters.show_queues(
                    [&](page::Queues& queues) { list_waiting(*data_path, queues); });
            });
        }
    }
    next_listing_ =
        now + std::clamp(period_for_each * std::ssize(data_paths), shortest_period, longest_period);
}

// ---- Siblings

bool ProgressDomain::run_in_passing(PollSet& set, auto work)
{
    if (!has_one_lock())
        return set.lock()->try_run_in_passing(work);
    set.lock()->run(work);
    return true;
}

void ProgressDomain::poll_a_sibling(std::atomic<unsigned>& turn)
{
    constexpr unsigned idle_polls_per_turn = 4;
    const unsigned count = turn.load(std::memory_order_relaxed);
    turn.store(count + 1, std::memory_order_relaxed);
    if (count % idle_polls_per_turn != 0)
        return;
    if (const auto sets = poll_sets_.try_hold(); !sets.empty()) {
        PollSet& set = *sets[count / idle_polls_per_turn % sets.size()];
        run_in_passing(set, [&] { set.poll(true); });
    }
}

// The progress thread must be asked even where it watches the links already. It would otherwise
// take the sleeper's last polls for a sign that the application is back.
void ProgressDomain::hand_siblings_over(std::atomic<unsigned>& turn)
{
    using enum PollSet::Driver;
    turn.fetch_or(1, std::memory_order_relaxed); // so that its one poll before sleeping skips them
    for (PollSet* set : poll_sets_.hold()) {
        const bool has_entered = run_in_passing(*set, [&] {
            if (!set->is_awaited() && set->driver.exchange(asking_for_thread) == application)
                set->alarm().ring_now();
        });
        // The lock may be with the progress thread itself, which then needs no alarm.
        if (PollSet::Driver driver = set->driver; !has_entered && driver != application)
            set->driver.compare_exchange_strong(driver, asking_for_thread);
    }
}

} // namespace weft
