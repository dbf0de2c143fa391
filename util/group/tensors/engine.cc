#include "engine.h"

#include "collectives.h"
#include "constants.h"
#include "control_channel.h"
#include "text.h"

namespace weft::runtime {

namespace {

using namespace std::chrono_literals;

constexpr Clock::duration longest_pause = 100ms;

// In the bit vector's first word. The allreduce is an "and", so they are raised by clearing them.
enum Flag : std::uint64_t { news = 1, negotiation = 2, leaving = 4 };
constexpr std::size_t bits_in_word = 64;

} // namespace

class TensorEngine::Submission final : public Operation {
public:
    explicit Submission(TensorEngine& engine)
        : Operation{engine.comm_->shared_progress()}, engine_{engine}
    {}

private:
    void flush() override { engine_.flush(); }

    TensorEngine& engine_; // finishes this before it goes
};

TensorEngine::TensorEngine(std::unique_ptr<Communicator> comm, const TensorOptions& options,
                           std::size_t max_bytes, bool has_device_memory)
    : comm_{std::move(comm)}, options_{options}, max_bytes_{max_bytes}, fusion_{
                                                                            *comm_, registry_,
                                                                            options.fusion_bytes}
{
    if (comm_->rank() == 0)
        coordinator_.emplace(Coordinator::Rules{comm_->size(), max_bytes, options.stall_warning,
                                                options.stall_timeout, has_device_memory},
                             [this](const auto& text) { print_to(comm_->options(), 0, text); });
    const ProgressEngine::Lock lock = comm_->progress().lock();
    run();
}

TensorEngine::~TensorEngine()
{
    shut_down();
    comm_->close();
}

detail::Request TensorEngine::submit(std::string_view name, const Description& description,
                                     std::size_t bytes, void* data,
                                     std::shared_ptr<GatheredTensor> gathered)
{
    const ProgressEngine::Lock lock = comm_->progress().lock();
    if (has_ended_ || is_leaving_) {
        auto refused = std::make_shared<Operation>(comm_->shared_progress());
        refused->finish(has_ended_ ? end_
                                   : std::make_exception_ptr(error_of_shutdown(comm_->rank())));
        return detail::Request{std::move(refused)};
    }
    if (registry_.pending_count == most_pending_tensors)
        throw error_about(
            name, Cause::too_large,
            concat("a rank can have at most ", most_pending_tensors, " tensors pending"));
    Entry& entry = registry_.find_or_add(name);
    if (entry.state != Entry::State::idle)
        throw error_about(
            name, Cause::duplicate,
            concat("rank ", comm_->rank(), " has submitted it again while it is still pending"),
            {comm_->rank()});

    auto submission = std::make_shared<Submission>(*this);
    waiting_.push_back(&entry);
    entry.operation = submission;
    ++registry_.pending_count;
    if (!entry.is_hit() || entry.description != description) {
        entry.description = description;
        entry.bytes = bytes;
        entry.has_changed = true;
    }
    entry.state = Entry::State::waiting;
    entry.data = data;
    entry.gathered = std::move(gathered);
    entry.since = never;

    if (news_since_ == never) {
        news_since_ = Clock::now();
        if (pause_)
            pause_->expire_by(next_round());
    }
    return detail::Request{std::move(submission)};
}

void TensorEngine::shut_down()
{
    ProgressEngine::Lock lock = comm_->progress().lock();
    if (!std::exchange(is_leaving_, true)) {
        news_since_ = Clock::now();
        flush();
    }
    comm_->progress().wait_until(lock, [this] { return has_ended_; });
}

TensorStatistics TensorEngine::statistics() const
{
    const ProgressEngine::Lock lock = comm_->progress().lock();
    return {fusion_.tensors(), negotiated_, fusion_.transfers()};
}

// ---- Rounds

DetachedTask TensorEngine::run()
{
    try {
        while (!end_) {
            if (const Instant next = next_round(); next > Clock::now()) {
                Timer pause{comm_->progress(), next};
                pause_ = &pause;
                co_await pause;
                pause_ = nullptr;
            }
            ready_.clear();
            co_await find_common_hits();
            if (must_negotiate_)
                co_await negotiate();
            co_await fusion_.execute(ready_);
        }
    } catch (const Error& error) {
        end_ = std::current_exception();
        if (error.cause() != Cause::closed)
            comm_->fail(error); // The others may not have seen it.
    } catch (...) {
        end_ = comm_->handle_exception();
    }
    has_ended_ = true;
    registry_.fail_all(end_);
    comm_->progress().wake_waiters();
}

Instant TensorEngine::next_round() const
{
    const Clock::duration cycle = std::min<std::chrono::microseconds>(options_.cycle, 100ms);
    if (news_since_ != never)
        return is_urgent_ || comm_->progress().has_waiters() ? news_since_ : news_since_ + cycle;
    if (registry_.pending_count == 0 && !is_anyone_leaving_)
        return round_start_ + longest_pause;
    // Other ranks may come with what is missing at any time, and wait in the round for this one.
    const Clock::duration quiet = round_start_ - last_change_;
    return round_start_ + (quiet == 0s ? 0s : std::min(std::max(quiet / 8, cycle), longest_pause));
}

void TensorEngine::flush()
{
    is_urgent_ = news_since_ != never;
    if (is_urgent_ && pause_)
        pause_->signal();
}

// A hit that waits for long is brought up too, since only the coordinator learns who is missing.
bool TensorEngine::needs_coordinator(const Entry& entry) const
{
    return !entry.is_hit() || is_anyone_leaving_ ||
           (entry.since < round_start_ &&
            round_start_ >=
                after(std::min(options_.stall_warning, options_.stall_timeout) / 2, entry.since));
}

Task TensorEngine::find_common_hits()
{
    round_start_ = Clock::now();
    is_urgent_ = false;
    std::uint64_t flags = 0;
    if (std::exchange(news_since_, never) != never)
        flags |= Flag::news;
    if (is_leaving_)
        flags |= Flag::leaving | Flag::negotiation;
    if (coordinator_ && round_start_ >= coordinator_->next_deadline())
        flags |= Flag::negotiation;

    bitvector_.assign(1 + (registry_.slot_count() + bits_in_word - 1) / bits_in_word, 0);
    for (Entry* entry : waiting_) {
        entry->since = std::min(entry->since, round_start_);
        if (entry->is_hit())
            bitvector_[1 + entry->slot / bits_in_word] |= std::uint64_t{1}
                                                          << entry->slot % bits_in_word;
        if (needs_coordinator(*entry))
            flags |= Flag::negotiation;
    }
    bitvector_[0] = ~flags;
    const std::size_t submitted = waiting_.size();
    has_said_leaving_ = is_leaving_;

    const detail::Buffer buffer = detail::buffer_of(bitvector_);
    co_await reduce(*comm_, buffer, Op::bit_and);

    flags = ~bitvector_[0];
    must_negotiate_ = flags & Flag::negotiation;
    is_anyone_leaving_ = flags & Flag::leaving;
    round_start_ = Clock::now();
    if (flags & Flag::news)
        last_change_ = round_start_;

    for (Entry* entry : std::span{waiting_}.first(submitted)) {
        if (entry->is_hit() &&
            (bitvector_[1 + entry->slot / bits_in_word] >> entry->slot % bits_in_word & 1)) {
            entry->state = Entry::State::running;
            entry->is_in_use = true;
            ready_.push_back(entry);
        }
    }
    std::erase_if(waiting_, [](Entry* entry) { return entry->state != Entry::State::waiting; });
    if (!std::ranges::is_sorted(ready_, {}, &Entry::slot))
        std::ranges::sort(ready_, {}, &Entry::slot);
}

// ---- Negotiation

Task TensorEngine::negotiate()
{
    const detail::Buffer own = detail::buffer_that_owns(encode(list_requests()));
    const auto lists = std::make_shared<detail::GatheredBytes>();
    detail::Target all = detail::GatheredBytes::target_in(lists);
    co_await gather(*comm_, own, all, 0);

    std::string answer = coordinator_ ? coordinate(*lists) : std::string{};
    detail::Target target = detail::target_of(answer);
    co_await broadcast(*comm_, target, 0);
    follow(decode_responses(answer));
}

RequestList TensorEngine::list_requests()
{
    // Only once the bit vector has shown it do the others list all that they have.
    RequestList list{.shutdown = has_said_leaving_};
    for (Entry* entry : waiting_) {
        if (!needs_coordinator(*entry))
            continue;
        const auto waited = round_start_ - std::min(entry->since, round_start_);
        list.requests.push_back({*entry->name, entry->description,
                                 std::chrono::floor<std::chrono::milliseconds>(waited)});
        entry->state = Entry::State::requested;
    }
    std::erase_if(waiting_, [](Entry* entry) { return entry->state != Entry::State::waiting; });
    return list;
}

std::string TensorEngine::coordinate(const detail::GatheredBytes& gathered)
{
    std::vector<RequestList> lists(comm_->size());
    for (int rank = 0; rank < comm_->size(); ++rank)
        lists[rank] = decode_requests(gathered.part(rank), rank);
    const auto is_cached = [this](const std::string& name) {
        const Entry* entry = registry_.find(name);
        return entry && entry->slot != Entry::no_slot;
    };
    return encode(coordinator_->answer(lists, is_cached, Clock::now()));
}

void TensorEngine::follow(const ResponseList& answer)
{
    for (const std::string& name : answer.forgotten) {
        if (Entry* entry = registry_.find(name))
            registry_.forget(*entry);
    }
    for (const auto& [name, failure, rows] : answer.responses) {
        Entry* entry = registry_.find(name);
        const bool is_requested = entry && entry->state == Entry::State::requested;
        if (failure) {
            if (is_requested)
                registry_.finish(*entry, std::make_exception_ptr(*failure));
            continue;
        }
        if (!is_requested || !fits_rows(*entry, rows))
            throw Error(Cause::bad_data,
                        concat("rank 0 has answered for the tensor ", in_quotes(name),
                               " in a way that rank ", comm_->rank(), " has not asked for"),
                        {0});
        entry->rows = rows;
        entry->state = Entry::State::running;
        registry_.remember(*entry);
        ready_.push_back(entry);
        ++negotiated_;
    }

    if (answer.shutdown)
        end_ = std::make_exception_ptr(*answer.shutdown);
    // What has just left the cache has to be brought up.
    if (std::ranges::any_of(waiting_, [](Entry* entry) { return !entry->is_hit(); }))
        news_since_ = std::min(news_since_, round_start_);
}

bool TensorEngine::fits_rows(const Entry& entry, const std::vector<std::int64_t>& rows) const
{
    const Description& part = entry.description;
    if (part.collective != Collective::allgather)
        return true;
    if (std::ssize(rows) != comm_->size() || part.shape.size() == 0 ||
        rows[comm_->rank()] != part.shape[0])
        return false;
    return std::ranges::all_of(
        rows, [&](std::int64_t count) { return part.size_with_rows(count) <= max_bytes_; });
}

} // namespace weft::runtime
