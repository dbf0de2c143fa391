// This process's place in one group: its endpoint, its operations, and whether it has failed.
#pragma once

#include "operation.h"
#include "tags.h"

#include <weft/group/group.h>

#include <list>
#include <set>

namespace weft::runtime {

class ControlChannel;
class RollCall;

inline constexpr int any_rank = -1;

// A receive that a rank has yet to satisfy.
struct PostedReceive {
    int from; // A message replaces any_rank with its sender.
    Tag tag;
    std::uint64_t ignore = 0;
    FabricOp op{};
    std::optional<Error> why_cancelled{};
};

// Unless it says otherwise, a call needs the progress engine's lock.
class Communicator {
public:
    explicit Communicator(GroupOptions options); // without the lock
    ~Communicator();                             // without the lock

    // These need no lock.
    bool is_inherited() const { return progress_->is_inherited(); }
    Name name() const { return progress_->endpoint().name(); }
    void join(int rank, std::span<const Name> names,
              const std::function<bool()>& should_abort = {});
    int rank() const { return rank_; }
    int size() const { return size_; }
    bool has_device_memory() const { return has_device_memory_; }
    const GroupOptions& options() const { return options_; }
    ProgressEngine& progress() const { return *progress_; }
    const std::shared_ptr<ProgressEngine>& shared_progress() const { return progress_; }
    void check_rank(int rank, std::string_view role) const;
    void close();

    // A send or a receive, as a timeout describes it.
    struct Message {
        int peer = 0;
        Tag tag{};
        PostedReceive* receive = nullptr; // lives until the operation has finished
    };

    // These take the lock. The second runs its work after all earlier such work has ended.
    using Work = std::function<Task()>;
    detail::Request start(Work work, const Message& message);
    detail::Request start_ordered(Work work);

    // ---- The steps that work is made of. What they are given must last until they end.

    Task collective(fi_weft_collective call, const detail::Buffer* source = nullptr,
                    const detail::Buffer* result = nullptr);
    Task send(int to, Tag tag, const detail::Buffer& buffer, std::uint64_t data);
    // A message that is too long is no error here.
    Task receive(PostedReceive& posted, const detail::Buffer& buffer);

    std::uint64_t next_serial() { return ++last_serial_; }
    ControlChannel& control() { return *control_; }
    RollCall& roll_call() { return *roll_call_; }
    std::uint64_t collectives_started() const { return collectives_ended_ + queue_.size(); }
    std::uint64_t collectives_ended() const { return collectives_ended_; }

    // Ends the group, here and at every other rank. The first cause stands.
    void fail(const Error& error);
    bool has_failed() const { return failure_.has_value(); }
    void throw_if_failed() const;
    // True the first time.
    bool begin_shrink() { return !std::exchange(is_shrinking_, true); }
    // Returns the current exception. One that only this rank has met fails the group.
    std::exception_ptr handle_exception() noexcept;

private:
    struct QueuedWork {
        std::shared_ptr<Operation> operation;
        Work work;
    };
    struct WatchedReceive {
        PostedReceive* posted;
        bool is_old = false;
    };

    DetachedTask execute(QueuedWork queued);
    DetachedTask execute_queue();
    [[noreturn]] void raise(const FabricOp& op, int rank);
    [[noreturn]] void raise(const Error& error);
    void cancel(PostedReceive& posted, const Error& error);
    DetachedTask watch_silent_ranks();
    DetachedTask probe(int rank);
    DetachedTask discard_input();

    const GroupOptions options_;
    const std::shared_ptr<ProgressEngine> progress_;
    const bool has_device_memory_;
    int rank_ = 0;
    int size_ = 1;
    Handle<fid_mc> membership_;
    std::unique_ptr<ControlChannel> control_;
    std::unique_ptr<RollCall> roll_call_;

    std::deque<QueuedWork> queue_;
    std::uint64_t collectives_ended_ = 0;
    std::list<WatchedReceive> watched_;
    std::set<int> probed_;
    bool is_watching_ = false;
    std::uint64_t last_serial_ = 0;

    std::optional<Error> failure_;
    std::optional<Error> departure_; // after which no collective can succeed
    Timer* grace_ = nullptr;
    bool is_shrinking_ = false;
};

} // namespace weft::runtime
