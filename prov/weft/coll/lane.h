// One thread of an operation: rounds of messages, each of which waits for the one before.
#pragma once

#include "coll/lineup.h"
#include "coll/portion.h"
#include "coll/post.h"
#include "coll/task.h"

#include <optional>

namespace weft::coll {

class Group;
class Operation;

// It owns all that its messages point to but the application's buffers, since a coroutine that
// throws does not wait for them.
class Lane final : public Chore {
public:
    Lane(Operation& operation, unsigned number) : operation_(operation), number_(number) {}

    const Call& call() const;
    const Roster& roster() const;
    unsigned number() const { return number_; }

    // ---- The messages of a round. Empty ones are left out.

    void send(Rank to, Operand from, std::size_t size);
    void receive(Rank from, Operand into, std::size_t size);
    // `into` gets `own` combined with what arrives.
    void receive_reducing(Rank from, Operand into, Operand own, std::size_t size);

    // co_await it to end the round.
    struct Round : std::suspend_always {
        void await_suspend(std::coroutine_handle<> waiting) const
        {
            lane.waiting_ = waiting;
            lane.await_round();
        }
        Lane& lane;
    };
    Round round() { return {{}, *this}; }

    // Neither may be asked for again while messages point into it.
    Operand scratch(std::size_t size) { return Operand{scratch_.with_room_for(size)}; }
    Lineup& line_up(std::size_t first, Operand buffer)
    {
        return lineup_.emplace(roster(), first, call().blocks, buffer);
    }

    // ---- For the operation.

    bool is_at_rest() const { return pending_ == 0; }
    // Runs the operation again once no message is under way.
    void await_round();

    void start(Task task);
    // Returns whether its task has ended.
    bool resume();
    bool is_running() const { return is_running_; }

    // With no message under way.
    void stop() noexcept;

    void add_awaited(std::vector<Peer*>& peers) const;

    void run() override;

private:
    struct Part final : CompletionHandler {
        explicit Part(Lane& in) : lane(in) {}
        BufferView view_of(Operand place, std::size_t size);
        void on_outcome(const fi_cq_tagged_entry& entry, const Failure* failure) noexcept override;

        Lane& lane;
        Peer* peer = nullptr;     // while it is under way
        std::size_t expected = 0; // 0 for a send
        iovec piece{};
        Portion portion;
    };

    Part& next_part();

    void start_receive(Part& part, Rank from, BufferView view);
    void hand_over(Part& part, Peer& peer, auto start);
    void settle(Part& part) noexcept;

    Operation& operation_;
    unsigned number_;
    std::vector<std::unique_ptr<Part>> parts_;
    std::size_t used_ = 0;
    std::size_t pending_ = 0;
    bool is_awaiting_ = false;
    bool is_running_ = false;

    Task task_;
    std::coroutine_handle<> waiting_;
    Scratch scratch_;
    std::optional<Lineup> lineup_;
};

} // namespace weft::coll
