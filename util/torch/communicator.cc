#include "communicator.h"

#include "interpreter.h"
#include "operation.h"

#include <c10/util/ScopeExit.h>

namespace weft::pytorch {

namespace {

// Only a sparse allreduce takes a size from its peers, and PyTorch sets no limit on that.
constexpr std::size_t largest_sparse_tensor = std::size_t{1} << 40;
constexpr std::size_t most_translated_ranks = 32;

class TorchStore final : public Store {
public:
    explicit TorchStore(c10d::Store& store) : store_{store} {}

    void set(const std::string& key, const std::string& value) override { store_.set(key, value); }

    std::optional<std::string> find(const std::string& key) override
    {
        check_signals();
        return store_.check({key}) ? std::optional{store_.get_to_str(key)} : std::nullopt;
    }

private:
    c10d::Store& store_;
};

// A completer outlives its communicator while it runs a callback.
struct Joined {
    pid_t process;
    std::weak_ptr<Communicator> communicator;
    std::weak_ptr<Completer> completer;
};
std::mutex joined_mutex;
std::vector<Joined> joined;

[[noreturn]] void raise_in(std::span<const std::uint64_t> global_ranks, std::string_view call,
                           const Error& error)
{
    std::string translations;
    const std::span<const int> blamed = error.ranks();
    for (const std::size_t rank : blamed.first(std::min(blamed.size(), most_translated_ranks))) {
        if (rank < global_ranks.size() && global_ranks[rank] != rank)
            translations += c10::str(translations.empty() ? " (in this group, " : ", ", "rank ",
                                     rank, " is global rank ", global_ranks[rank]);
    }
    std::string text =
        c10::str("weft: ", call, ": ", error.what(), translations, translations.empty() ? "" : ")");
    // Scripts that look for stragglers know Gloo's words.
    if (call == "monitored_barrier" && error.cause() == Cause::timeout && !error.ranks().empty())
        text += c10::str(error.ranks().size() == 1 ? ". Rank " : ". Ranks ",
                         c10::Join(", ", error.ranks()), " failed to pass monitoredBarrier");
    C10_THROW_ERROR(DistBackendError, text);
}

} // namespace

std::shared_ptr<Communicator> Communicator::join(c10d::Store& store, int rank, int size,
                                                 std::chrono::milliseconds timeout,
                                                 std::vector<std::uint64_t> global_ranks)
try {
    TorchStore adapted{store};
    auto made = std::make_shared<Communicator>(
        Group::join(rank, size, adapted, {.timeout = timeout, .max_bytes = largest_sparse_tensor}),
        global_ranks);
    const std::lock_guard guard{joined_mutex};
    std::erase_if(joined, [](const Joined& entry) { return entry.completer.expired(); });
    joined.push_back({getpid(), made, made->completer_});
    return made;
} catch (const Error& error) {
    raise_in(global_ranks, "joining", error);
}

void Communicator::close_all(bool should_flush)
{
    std::unique_lock lock{joined_mutex};
    std::vector<Joined> own = joined;
    lock.unlock();
    std::erase_if(own, [](const Joined& entry) { return entry.process != getpid(); });

    std::exception_ptr interruption;
    for (const Joined& entry : own) {
        try {
            if (const auto open = entry.communicator.lock())
                should_flush && !interruption ? open->flush_and_close() : open->group_.close();
        } catch (...) {
            interruption = std::current_exception();
        }
    }
    for (const Joined& entry : own) {
        if (const auto completer = entry.completer.lock())
            completer->await_idleness();
    }
    if (interruption)
        std::rethrow_exception(interruption);
}

bool Communicator::is_inherited() const
{
    return getpid() != process_;
}

void Communicator::raise(std::string_view call, const Error& error) const
{
    raise_in(global_ranks_, call, error);
}

void Communicator::note_collective(const std::shared_ptr<Operation>& operation)
{
    const std::lock_guard guard{mutex_};
    last_collective_ = operation;
}

void Communicator::note_interruption(const std::shared_ptr<Operation>& operation)
{
    const std::lock_guard guard{mutex_};
    last_interrupted_ = operation;
}

void Communicator::flush_and_close()
{
    if (is_inherited())
        return;
    const auto closer = c10::make_scope_exit([this] {
        group_.close();
        completer_->finish_staging();
    });
    std::unique_lock lock{mutex_};
    const std::shared_ptr<Operation> last = last_collective_.lock();
    const std::shared_ptr<Operation> interrupted = last_interrupted_.lock();
    lock.unlock();
    if (last && (!interrupted || interrupted->has_ended()))
        last->wait_until(never);
}

} // namespace weft::pytorch
