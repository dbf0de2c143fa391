#include "api/cq/completion_queue.h"

namespace weft {
namespace {

// A read that has entries to give skips the links, but not for ever.
constexpr unsigned most_reads_without_receiving = 16;

// As prov_errno, which is otherwise the error, and negative if err_data holds nothing.
constexpr int data_is_an_address = FI_ERRNO_OFFSET - 1;

// Other providers have no data for these, so programs read them into a struct that they never set.
bool is_routine(const Failure& failure)
{
    return failure.code == FI_ENOMSG ||
           (failure.code == FI_ECANCELED && (failure.entry.flags & FI_RECV));
}

const char* describe_error(fid_cq*, int code, const void* data, char* buffer, std::size_t size)
{
    const char* text =
        data && code >= 0 ? static_cast<const char*>(data) : fi_strerror(std::abs(code));
    if (code == data_is_an_address)
        text = "the sender is not in the address vector";
    return buffer && copy_text(text, buffer, size) > 0 ? buffer : text;
}

// The arrays that a read fills.
template <class Format>
struct Entries {
    bool has_room() const { return count < capacity; }

    [[gnu::always_inline]] void push_into_room(const fi_cq_tagged_entry& entry, fi_addr_t source)
    {
        // Field by field, so that the entry need never be put together.
        Format& to = entries[count];
        to.op_context = entry.op_context;
        if constexpr (requires { to.len; }) {
            to.flags = entry.flags;
            to.len = entry.len;
        }
        if constexpr (requires { to.data; }) {
            to.buf = entry.buf;
            to.data = entry.data;
        }
        if constexpr (requires { to.tag; })
            to.tag = entry.tag;
        if (sources)
            sources[count] = source;
        ++count;
    }

    Format* entries;
    fi_addr_t* sources;
    std::size_t capacity;
    std::size_t count = 0;
};

template <auto function, class... Arguments>
[[gnu::noinline]] ssize_t call_apart(Arguments... arguments) noexcept
{
    return fast_entry<function>(arguments...);
}

} // namespace

CompletionQueue::CompletionQueue(Domain& domain, const fi_cq_attr& attributes, void* context)
    : Object(FI_CLASS_CQ, context),
      PolledQueue(domain.lock_for_new_queue(), attributes.wait_obj, [this] { choose_ops(); }),
      triggers_(domain.triggers()), domain_(domain), format_(attributes.format),
      has_thresholds_(load<unsigned>(&attributes.wait_cond) == FI_CQ_COND_THRESHOLD)
{
    choose_ops();
}

void CompletionQueue::choose_ops()
{
    ops = own_lock().callers() == Callers::serialized ? ops_for<Callers::serialized>(format_)
                                                      : ops_for<Callers::concurrent>(format_);
}

int CompletionQueue::open(fid_domain* domain, fi_cq_attr* attributes, fid_cq** queue, void* context)
{
    if (!attributes || !queue || load<unsigned>(&attributes->format) > FI_CQ_FORMAT_TAGGED)
        return -FI_EINVAL;
    if (attributes->flags & ~FI_AFFINITY)
        return -FI_EBADFLAGS;
    *queue = new CompletionQueue{Domain::of(domain), *attributes, context};
    if (attributes->format == FI_CQ_FORMAT_UNSPEC)
        attributes->format = FI_CQ_FORMAT_CONTEXT;
    return 0;
}

template <Callers callers>
fi_ops_cq* CompletionQueue::ops_for(fi_cq_format format)
{
    switch (format) {
    case FI_CQ_FORMAT_MSG:
        return ops_for<callers, fi_cq_msg_entry>();
    case FI_CQ_FORMAT_DATA:
        return ops_for<callers, fi_cq_data_entry>();
    case FI_CQ_FORMAT_TAGGED:
        return ops_for<callers, fi_cq_tagged_entry>();
    default:
        return ops_for<callers, fi_cq_entry>();
    }
}

template <Callers callers, class Format>
fi_ops_cq* CompletionQueue::ops_for()
{
    static constinit fi_ops_cq queue_ops{.size = sizeof(fi_ops_cq),
                                         .read = read<callers, Format>,
                                         .readfrom = read_from<callers, Format>,
                                         .readerr = fast_entry<read_error<callers>>,
                                         .sread = method<&CompletionQueue::wait_and_read>,
                                         .sreadfrom = method<&CompletionQueue::wait_and_read_from>,
                                         .signal = method<&CompletionQueue::signal>,
                                         .strerror = entry<describe_error>};
    return &queue_ops;
}

[[gnu::always_inline]] inline CompletionQueue::Outcome CompletionQueue::drive(std::size_t wanted)
{
    const bool receives = completions_.ready() == 0 || wanted == 0 ||
                          ++reads_without_receiving_ % most_reads_without_receiving == 0;
    bool has_moved = false;
    for (PollSet* set : poll_sets())
        has_moved |= set->poll(receives);
    if (has_moved || completions_.ready() > 0) {
        if (sole_set_ && completions_.ready() == 0)
            sole_set_->poll_rings_again();
        idleness_.end();
        return Outcome::moved;
    }
    return idleness_.should_yield([&] { return most_local_peers(); }) ? Outcome::should_yield
                                                                      : Outcome::idle;
}

void CompletionQueue::poll_a_sibling()
{
    if (domain_->has_siblings()) [[unlikely]]
        domain_->poll_a_sibling(sibling_turn_);
}

[[gnu::noinline]] void CompletionQueue::start_triggered()
{
    triggers_.start_due({&own_lock()});
}

std::size_t CompletionQueue::most_local_peers() const
{
    std::size_t most = 0;
    for (PollSet* set : poll_sets())
        most = std::max(most, set->local_peers());
    return most;
}

template <Callers callers, class Format>
[[gnu::always_inline]] inline ssize_t CompletionQueue::read(fid_cq* queue, void* entries,
                                                            std::size_t count) noexcept
{
    return read_from<callers, Format, false>(queue, entries, count, nullptr);
}

// The short path. It makes no call but its last, so a read that finds nothing needs no stack frame.
template <Callers callers, class Format, bool has_sources>
[[gnu::always_inline]] inline ssize_t CompletionQueue::read_from(fid_cq* queue, void* entries,
                                                                 std::size_t count,
                                                                 fi_addr_t* sources) noexcept
{
    CompletionQueue& self = of(queue);
    ProgressLock& lock = self.own_lock();
    if (lock.try_enter<callers>()) [[likely]] {
        PollSet* set = self.sole_set_;
        shm::Channel* channel = nullptr;
        const bool is_short = set && self.completions_.is_empty() && set->try_find_input(channel);
        if (channel) {
            self.entered_lock_ = &lock;
            return read_one<callers, Format, has_sources>(self, entries, count, sources, *channel);
        }
        const bool is_done = is_short && set->links().is_all_local() && !self.triggers_.has_due() &&
                             self.idleness_.try_go_on();
        lock.leave();
        if (is_done)
            return -FI_EAGAIN;
    }
    return call_apart<read_in_full<callers, Format>>(queue, entries, count, sources);
}

// This and the next two leave the lock that read_from() has entered.
template <Callers callers, class Format, bool has_sources>
[[gnu::noinline]] ssize_t CompletionQueue::read_one(CompletionQueue& self, void* entries,
                                                    std::size_t count, fi_addr_t* sources,
                                                    shm::Channel& channel) noexcept
{
    sources = has_sources ? sources : nullptr;
    Entries<Format> filled{static_cast<Format*>(entries), sources, count};
    self.idleness_.end();
    if (!PollSet::try_take_message<Search::oldest_only>(channel, filled)) {
        if (PollSet::may_hold_one_sided(channel)) {
            return read_through<callers, Format, &PollSet::try_take_one_sided>(self, entries, count,
                                                                               sources, channel);
        }
        if (PollSet::may_hold_collective(channel)) {
            return read_through<callers, Format, &PollSet::try_advance_collective>(
                self, entries, count, sources, channel);
        }
        return read_more<callers, Format>(self, entries, count, sources, channel, 0);
    }
    // A writer that waits for room has left more than this, so the read of that will wake it.
    if (!channel.reader().take_wait() && channel.reader().has_input())
        return read_more<callers, Format>(self, entries, count, sources, channel, 1);
    self.entered_lock_->leave();
    return 1;
}

template <Callers callers, class Format>
[[gnu::noinline]] ssize_t
CompletionQueue::read_more(CompletionQueue& self, void* entries, std::size_t count,
                           fi_addr_t* sources, shm::Channel& channel, std::size_t taken) noexcept
{
    Entries<Format> filled{static_cast<Format*>(entries), sources, count, taken};
    PollSet::take_messages(channel, filled);
    self.entered_lock_->leave();
    if (filled.count > 0)
        return static_cast<ssize_t>(filled.count);
    return call_apart<read_in_full<callers, Format>>(static_cast<fid_cq*>(&self), entries, count,
                                                     sources);
}

// For a slot whose entry, if it leads to one, comes through the queue.
template <Callers callers, class Format, bool (PollSet::*try_take)(shm::Channel&)>
[[gnu::noinline]] ssize_t CompletionQueue::read_through(CompletionQueue& self, void* entries,
                                                        std::size_t count, fi_addr_t* sources,
                                                        shm::Channel& channel) noexcept
{
    Entries<Format> filled{static_cast<Format*>(entries), sources, count};
    bool has_advanced = false;
    try {
        has_advanced = (self.sole_set_->*try_take)(channel);
    } catch (const std::exception&) {
        // The step is still due, and the full path will report what keeps it from being taken.
    }
    if (self.completions_.ready() > 0 && filled.has_room()) {
        const Completion& completion = self.completions_.pop();
        filled.push_into_room(completion.entry, completion.source);
    }
    const bool is_done = has_advanced && self.completions_.is_empty() && !self.triggers_.has_due();
    self.entered_lock_->leave();
    if (filled.count > 0 || is_done)
        return filled.count > 0 ? 1 : -FI_EAGAIN;
    return call_apart<read_in_full<callers, Format>>(static_cast<fid_cq*>(&self), entries, count,
                                                     sources);
}

template <Callers callers, class Format>
[[gnu::always_inline]] inline ssize_t
CompletionQueue::read_in_full(fid_cq* queue, void* entries, std::size_t count, fi_addr_t* sources)
{
    CompletionQueue& self = of(queue);
    Outcome outcome{};
    const ssize_t result =
        self.own_lock().run<callers>([&]() __attribute__((always_inline))->ssize_t {
            outcome = self.drive(count);
            Completions& completions = self.completions_;
            if (completions.ready() == 0)
                return completions.has_failure() ? -FI_EAVAIL : -FI_EAGAIN;

            const std::size_t taken = std::min(completions.ready(), count);
            for (std::size_t i = 0; i < taken; ++i) {
                const Completion& completion = completions.pop();
                std::memcpy(static_cast<Format*>(entries) + i, &completion.entry, sizeof(Format));
                if (sources)
                    sources[i] = completion.source;
            }
            return static_cast<ssize_t>(taken);
        });
    if (outcome != Outcome::moved)
        self.poll_a_sibling();
    if (self.triggers_.has_due()) [[unlikely]]
        self.start_triggered();
    else if (outcome == Outcome::should_yield) [[unlikely]]
        self.idleness_.yield();
    return result;
}

template <Callers callers>
ssize_t CompletionQueue::read_error(fid_cq* queue, fi_cq_err_entry* error, std::uint64_t flags)
{
    CompletionQueue& self = of(queue);
    return self.own_lock().run<callers>([&] { return self.take_error(error, nullptr, flags); });
}

ssize_t CompletionQueue::read_error_details(fid_cq* queue, fi_cq_err_entry* error,
                                            fi_weft_error* details, std::uint64_t flags)
{
    CompletionQueue& self = checked_cast(queue, "completion queue");
    return details ? self.own_lock().run([&] { return self.take_error(error, details, flags); })
                   : -FI_EINVAL;
}

ssize_t CompletionQueue::take_error(fi_cq_err_entry* error, fi_weft_error* details,
                                    std::uint64_t flags)
{
    if (!error)
        return -FI_EINVAL;
    if (flags != 0)
        return -FI_EBADFLAGS;
    const std::optional<Failure> failure = completions_.pop_failure();
    if (!failure)
        return -FI_EAGAIN;
    if (details)
        *details = failure->details.publish(failure->code, "");
    // Not as a whole: the caller's struct may be older or newer than these headers'.
    std::memcpy(static_cast<void*>(error), &failure->entry, sizeof failure->entry);
    error->olen = failure->overflow;
    error->err = error->prov_errno = failure->code;

    // Before libfabric 1.5 the struct ended at err_data.
    const bool has_size = domain_->api_version() >= FI_VERSION(1, 5);
    // A caller that passes the same struct again hands back the buffer that it was lent.
    std::span<char> buffer = error_text_;
    if (has_size && error->err_data && error->err_data_size > 0 &&
        error->err_data != buffer.data()) {
        if (is_routine(*failure)) {
            error->prov_errno = -failure->code;
            error->err_data_size = 0;
            return 1;
        }
        buffer = {static_cast<char*>(error->err_data), error->err_data_size};
    }
    error->err_data = buffer.data();
    const std::size_t size = failure->is_text_an_address
                                 ? failure->text.copy(buffer.data(), buffer.size())
                                 : copy_text(failure->text, buffer.data(), buffer.size());
    if (failure->is_text_an_address)
        error->prov_errno = data_is_an_address;
    if (has_size)
        error->err_data_size = size;
    if (details && !failure->is_text_an_address)
        *details = failure->details.publish(failure->code, buffer.data());
    return 1;
}

ssize_t CompletionQueue::wait_and_read(void* entries, std::size_t count, const void* condition,
                                       int timeout)
{
    return wait_and_read_from(entries, count, nullptr, condition, timeout);
}

WaitObject::Goal CompletionQueue::goal(std::size_t entries, std::uint64_t signals_seen)
{
    using Progress = WaitObject::Progress;
    const auto poll = [this, entries, signals_seen] {
        const Progress progress = own_lock().run([&] {
            bool has_moved = false;
            for (PollSet* set : poll_sets())
                has_moved |= set->poll(true);
            if (completions_.ready() >= entries || completions_.has_failure() ||
                signals_ != signals_seen)
                return Progress::enough;
            return has_moved ? Progress::some : Progress::none;
        });
        if (progress == Progress::none)
            poll_a_sibling();
        start_triggered();
        return progress;
    };
    const auto prepare_to_sleep = [this, entries] {
        const bool has_moved = own_lock().run([&] {
            bool has_any = false;
            for (PollSet* set : poll_sets())
                has_any |= set->prepare_to_sleep(wait_.waker());
            completions_.watch_for(entries);
            return has_any;
        });
        if (!has_moved && domain_->has_siblings())
            domain_->hand_siblings_over(sibling_turn_);
        return has_moved;
    };
    return {poll, prepare_to_sleep};
}

// A signal ends every wait that is under way, or else the next.
bool CompletionQueue::take_signal(std::uint64_t signals_seen)
{
    const std::uint64_t signals = signals_;
    if (signals == signals_seen)
        return false;
    signals_taken_ = signals;
    return true;
}

ssize_t CompletionQueue::wait_and_read_from(void* entries, std::size_t count, fi_addr_t* sources,
                                            const void* condition, int timeout)
{
    if (!wait_.allows_waiting())
        return -FI_ENOSYS;
    const std::size_t threshold = has_thresholds_ ? reinterpret_cast<std::size_t>(condition) : 1;
    const std::size_t wanted = std::max<std::size_t>(std::min(threshold, count), 1);
    const std::uint64_t signals_seen = signals_taken_;

    ssize_t result = wanted == 1 ? fi_cq_readfrom(this, entries, count, sources) : -FI_EAGAIN;
    if (result != -FI_EAGAIN)
        return result;
    InterruptibleWait wait{timeout};
    const WaitObject::Goal enough = goal(wanted, signals_seen);
    // Another thread may read the entries first.
    for (bool may_go_on = true; may_go_on && result == -FI_EAGAIN;) {
        may_go_on = wait_.wait(enough, wait) && !take_signal(signals_seen);
        result = fi_cq_readfrom(this, entries, count, sources);
    }
    return result;
}

int CompletionQueue::try_wait()
{
    const std::uint64_t signals_seen = signals_taken_;
    const int result = wait_.try_wait(goal(1, signals_seen));
    if (result == -FI_EAGAIN)
        take_signal(signals_seen);
    return result;
}

int CompletionQueue::signal()
{
    if (!wait_.allows_waiting())
        return -FI_ENOSYS;
    ++signals_;
    wait_.waker()->wake();
    return 0;
}

} // namespace weft
