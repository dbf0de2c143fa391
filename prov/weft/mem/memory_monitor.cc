#include "mem/memory_monitor.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "base/error.h"
#include "base/os/no_cancel.h"
#include "base/os/signals_blocked.h"
#include "mem/address_space.h"

namespace weft {
namespace {

using namespace std::chrono_literals;

constexpr Extent all_memory{0, UINTPTR_MAX};
constexpr Duration longest_discard = 1s;
constexpr Duration longest_settling = 100ms;
constexpr std::size_t most_known = 64;
// Nothing reports it when memory that cannot be watched is replaced by some that can.
constexpr unsigned lookups_before_retry = 256;

// These need forks blocked. Never destroyed: an endpoint may outlive the static destructors.
std::weak_ptr<MemoryMonitor>* current_monitor = nullptr;
bool is_parents_monitor = false;
const ForkHandler no_monitor_in_children{[] { is_parents_monitor = true; }};

std::shared_ptr<MemoryMonitor> running_monitor()
{
    return current_monitor && !is_parents_monitor ? current_monitor->lock() : nullptr;
}

Fd open_userfaultfd()
{
    Fd events = Fd::opened_to("open a userfaultfd", [] {
        constexpr int flags = O_CLOEXEC | O_NONBLOCK;
        // This needs no privilege, but kernels before 5.11 do not know it.
        const long fd = syscall(SYS_userfaultfd, flags | UFFD_USER_MODE_ONLY);
        return static_cast<int>(fd < 0 && errno == EINVAL ? syscall(SYS_userfaultfd, flags) : fd);
    });
    uffdio_api api{UFFD_API,
                   UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP,
                   0};
    checked(ioctl(events.get(), UFFDIO_API, &api), "ask a userfaultfd for unmappings");
    return events;
}

} // namespace

std::shared_ptr<MemoryMonitor> MemoryMonitor::of_this_process()
{
    const auto no_fork = ForkHandler::block_forks();
    if (!current_monitor)
        current_monitor = new std::weak_ptr<MemoryMonitor>;
    std::shared_ptr<MemoryMonitor> monitor = running_monitor();
    if (!monitor)
        *current_monitor = monitor = std::make_shared<MemoryMonitor>();
    is_parents_monitor = false;
    return monitor;
}

void MemoryMonitor::stop_all()
{
    const auto no_fork = ForkHandler::block_forks();
    if (const std::shared_ptr<MemoryMonitor> monitor = running_monitor())
        monitor->stop();
    delete std::exchange(current_monitor, nullptr);
}

MemoryMonitor::MemoryMonitor() : events_(open_userfaultfd())
{
    probe_ = Mapping::for_devices(static_cast<std::size_t>(getpagesize()));
    try {
        if (!start_watching(Extent::of(probe_.as<void>(), probe_.size())))
            throw_errno("watch memory with a userfaultfd");
        const SignalsBlocked inherited;
        thread_ = std::thread{[this] { run(); }};
    } catch (...) {
        events_ = {}; // or unmapping the probe would wait for ever
        throw;
    }
}

void MemoryMonitor::stop()
{
    // First, since a thread that forks may be waiting for one that waits for ours.
    const auto no_fork = ForkHandler::block_forks();
    if (!thread_.joinable())
        return;
    if (getpid() != process_) { // a child whose fork ran no handlers
        new (&thread_) std::thread;
        return;
    }
    const NoCancel no_cancel;
    stop_watching_known();
    {
        const std::lock_guard lock{mutex_};
        is_stopped_ = true;
        ++activity_;
        record({all_memory, never});
    }
    // Closes the userfaultfd and keeps its number, which other threads may be using. The thread
    // may unmap as it ends, so this comes before the join.
    stop_event_.signal();
    dup3(stop_event_.fd(), events_.get(), O_CLOEXEC);
    thread_.join();
}

// Closing would do, but for a child whose fork ran no handlers, and which has the descriptor too.
void MemoryMonitor::stop_watching_known()
{
    const auto stop_watching = [&](Extent extent) {
        uffdio_range range{extent.start, extent.size()};
        ioctl(events_.get(), UFFDIO_UNREGISTER, &range);
    };
    const std::unique_lock lock{known_mutex_, std::try_to_lock};
    if (lock && settle()) {
        try {
            forget_changed();
        } catch (const std::bad_alloc&) {
            known_.clear();
        }
        for (const KnownMapping& known : known_) {
            if (known.lookups_left == 0)
                stop_watching(known.extent);
        }
    }
    stop_watching(Extent::of(probe_.as<void>(), probe_.size()));
}

// ---- The thread

void MemoryMonitor::run() noexcept
{
    pthread_setname_np(pthread_self(), "weft-unmap");
    for (;;) {
        std::array<pollfd, 2> watched{{{events_.get(), POLLIN, 0}, {stop_event_.fd(), POLLIN, 0}}};
        poll(watched.data(), watched.size(), -1);
        const std::lock_guard lock{mutex_};
        if (is_stopped_)
            return;
        take_events();
    }
}

// Reading an event releases its thread, before we can know what it is about.
void MemoryMonitor::take_events()
{
    ++activity_;
    engage_guards();
    for (uffd_msg event{}; read(events_.get(), &event, sizeof event) > 0;) {
        if (event.event == UFFD_EVENT_REMAP) {
            const auto moved = event.arg.remap;
            record({{moved.from, moved.from + moved.len}, {}});
        } else {
            const bool is_to_come = event.event == UFFD_EVENT_REMOVE;
            record({{event.arg.remove.start, event.arg.remove.end},
                    is_to_come ? Clock::now() + longest_discard : Instant{}});
        }
    }
}

void MemoryMonitor::engage_guards()
{
    guards_.for_each([](Guard& guard) { guard.engage(); });
    const Instant deadline = Clock::now() + longest_engaging;
    guards_.for_each([&](Guard& guard) { guard.await(deadline); });
}

void MemoryMonitor::record(const Invalidation& loss)
{
    const Invalidation oldest = std::exchange(log_[count_++ % log_size], loss);
    unlogged_over_at_ = std::max(unlogged_over_at_, oldest.over_at);
}

// ---- Its users

void MemoryMonitor::add(Guard& guard)
{
    const std::lock_guard lock{mutex_};
    guards_.push_back(guard);
}

void MemoryMonitor::remove(Guard& guard)
{
    const std::lock_guard lock{mutex_};
    guards_.remove(guard);
}

// No page is ever write-protected, so in this mode no access ever faults.
bool MemoryMonitor::start_watching(Extent extent) const
{
    uffdio_register request{{extent.start, extent.size()}, UFFDIO_REGISTER_MODE_WP, 0};
    return ioctl(events_.get(), UFFDIO_REGISTER, &request) == 0;
}

void MemoryMonitor::forget_changed()
{
    for (const Extent loss : losses_since(known_at_))
        std::erase_if(known_,
                      [&](const KnownMapping& known) { return known.extent.overlaps(loss); });
}

// Whole mappings are watched: watching a part would split one, and mremap would then fail on it.
std::optional<Extent> MemoryMonitor::watch(Extent memory)
{
    if (!settle())
        return std::nullopt;
    const std::lock_guard lock{known_mutex_};
    forget_changed();

    const auto known = std::ranges::find_if(
        known_, [&](const KnownMapping& candidate) { return candidate.extent.contains(memory); });
    if (known != known_.end()) {
        if (known->lookups_left == 0)
            return known->extent;
        if (--known->lookups_left == 0)
            known_.erase(known);
        return std::nullopt;
    }

    std::optional<Mappings> around = mappings_around(memory);
    const bool is_watched =
        around && around->are_private_and_anonymous && start_watching(around->extent);
    // Another thread may have changed the mappings meanwhile.
    if (is_watched)
        around = mappings_around(memory);
    if (!around)
        return std::nullopt;
    if (known_.size() == most_known)
        known_.erase(known_.begin());
    known_.push_back({around->extent, is_watched ? 0 : lookups_before_retry});
    return is_watched ? std::optional{around->extent} : std::nullopt;
}

bool MemoryMonitor::may_be_discarding(Extent memory) const
{
    const Instant now = Clock::now();
    const std::lock_guard lock{mutex_};
    return unlogged_over_at_ > now || std::ranges::any_of(log_, [&](const Invalidation& loss) {
               return loss.over_at > now && loss.extent.overlaps(memory);
           });
}

// An event that has been read is counted before the mutex is free again.
std::uint64_t MemoryMonitor::count() const
{
    const std::lock_guard lock{mutex_};
    return count_;
}

bool MemoryMonitor::confirm(Extent memory)
{
    const std::uintptr_t first_page = memory.start / probe_.size();
    if (is_watched(first_page, (memory.end - 1) / probe_.size() + 1 - first_page))
        return true;
    const std::lock_guard lock{known_mutex_};
    std::erase_if(known_, [&](const KnownMapping& known) { return known.extent.overlaps(memory); });
    return false;
}

// Asks to fill pages that are there already. How that fails tells whether one watched mapping holds
// them all, and costs no walk through them. It also fails as settle() does while an event is due.
bool MemoryMonitor::is_watched(std::uintptr_t first_page, std::size_t pages) const
{
    uffdio_zeropage request{
        {first_page * probe_.size(), pages * probe_.size()}, UFFDIO_ZEROPAGE_MODE_DONTWAKE, 0};
    int error = 0;
    do {
        error = ioctl(events_.get(), UFFDIO_ZEROPAGE, &request) == 0 ? 0 : errno;
    } while (error == EAGAIN && request.zeropage <= 0 && settle());
    if (error == ENOENT && pages > 1)
        return is_watched(first_page, pages / 2) &&
               is_watched(first_page + pages / 2, pages - pages / 2);
    return error == EEXIST || error == EINVAL; // The second is for huge pages.
}

// Between a munmap and its event, a second thread can map the address again and use it. During that
// time this request, which changes nothing, fails with EAGAIN.
bool MemoryMonitor::settle() const
{
    uffdio_writeprotect request{
        {reinterpret_cast<std::uintptr_t>(probe_.as<void>()), probe_.size()},
        UFFDIO_WRITEPROTECT_MODE_DONTWAKE};
    for (Instant deadline = never; ioctl(events_.get(), UFFDIO_WRITEPROTECT, &request) != 0;) {
        const bool is_changing = errno == EAGAIN;
        deadline = std::min(deadline, Clock::now() + longest_settling);
        if (!is_changing || Clock::now() >= deadline)
            return false;
        std::this_thread::yield();
    }
    return true;
}

std::vector<Extent> MemoryMonitor::losses_since(std::uint64_t& count)
{
    std::vector<Extent> losses;
    for (;;) {
        std::unique_lock lock{mutex_};
        const std::uint64_t unread = count_ - count;
        if (unread > log_size) {
            count = count_;
            lock.unlock();
            return {all_memory};
        }
        if (unread <= losses.capacity()) {
            for (; count != count_; ++count)
                losses.push_back(log_[count % log_size].extent);
            return losses;
        }
        lock.unlock();
        losses.reserve(2 * unread);
    }
}

} // namespace weft
