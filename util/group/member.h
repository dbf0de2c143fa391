// This process's place in one group: its endpoint, its operations, and the group's fate.
#pragma once

#include "operation.h"
#include "tags.h"

#include <weft/group/group.h>

#include <list>
#include <set>

namespace weft::runtime {

class Notices;

// A receive that a rank has yet to satisfy.
struct Expectation {
    int from;
    Tag tag;
    std::uint64_t ignore = 0;
    Transfer transfer{};
    std::optional<Error> why_cancelled{};
};

// Unless it says otherwise, a call needs the reactor's lock.
class Member {
public:
    explicit Member(GroupOptions options); // without the lock
    ~Member();                             // without the lock

    // These need no lock.
    bool is_inherited() const { return reactor_->is_inherited(); }
    Name name() const { return reactor_->endpoint().name(); }
    void join(int rank, std::span<const Name> names, const std::function<bool()>& is_in_vain = {});
    int rank() const { return rank_; }
    int size() const { return size_; }
    const GroupOptions& options() const { return options_; }
    Reactor& reactor() const { return *reactor_; }
    const std::shared_ptr<Reactor>& shared_reactor() const { return reactor_; }
    void check_rank(int rank, std::string_view role) const;
    void close();

    // These take the lock. The second runs its work after all earlier such work has ended.
    using Work = std::function<Task()>;
    detail::Request start(Work work, Expectation* to_call_off = nullptr);
    detail::Request start_in_turn(Work work);

    // ---- The steps that work is made of. What they are given must last until they end.

    Task collective(fi_weft_collective call, const detail::Buffer* source = nullptr,
                    const detail::Buffer* result = nullptr);
    Task send(int to, Tag tag, const detail::Buffer& buffer, std::uint64_t data);
    // A message that is too long is no error here.
    Task receive(Expectation& expectation, const detail::Buffer& buffer);

    std::uint64_t next_serial() { return ++last_serial_; }
    Notices& notices() { return *notices_; }

    // Ends the group, here and at every other rank. The first cause stands.
    void fail(const Error& error);
    void throw_if_failed() const;
    // True the first time.
    bool begin_regrouping() { return !std::exchange(is_regrouping_, true); }
    // Of the exception that is being handled. One that only this rank has met fails the group.
    std::exception_ptr settle_exception() noexcept;

private:
    struct Turn {
        std::shared_ptr<Operation> operation;
        Work work;
    };
    struct Awaited {
        Expectation* expectation;
        bool is_old = false;
    };

    Job carry_out(Turn turn);
    Job carry_out_turns();
    [[noreturn]] void raise(const Transfer& transfer, int rank);
    [[noreturn]] void raise(const Error& error);
    void cancel(Expectation& expectation, const Error& error);
    Job watch_silent_ranks();
    Job probe(int rank);
    Job discard_input();

    const GroupOptions options_;
    const std::shared_ptr<Reactor> reactor_;
    int rank_ = 0;
    int size_ = 1;
    Handle<fid_mc> membership_;
    std::unique_ptr<Notices> notices_;

    std::deque<Turn> turns_;
    std::list<Awaited> awaited_;
    std::set<int> probed_;
    bool is_watching_ = false;
    std::uint64_t last_serial_ = 0;

    std::optional<Error> failure_;
    std::optional<Error> departure_; // after which no collective can succeed
    Alarm* grace_ = nullptr;
    bool is_regrouping_ = false;
};

} // namespace weft::runtime
