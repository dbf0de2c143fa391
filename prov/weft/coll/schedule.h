// The second stage of a large collective: rounds of messages, each of which waits for the one
// before. An algorithm is a coroutine that fills in the rounds.
#pragma once

#include "coll/datatypes.h"
#include "coll/group.h"
#include "coll/task.h"

namespace weft::coll {

// Apart from the application's buffers, it owns all that its messages point to, since a coroutine
// that throws does not wait for them.
class Schedule final : public Round {
public:
    Schedule(RequestBase& request, unsigned channel)
        : Round(request.group.messenger()), request_(request), channel_(channel)
    {}

    // ---- For an algorithm.

    const Args& args() const { return request_.args; }
    const Topology& topology() const { return request_.group.topology(); }
    // Tells it from the request's other schedules.
    unsigned channel() const { return channel_; }

    // These three add a message to the round, unless it is empty.
    void send(Rank to, BufferRef from, std::size_t size);
    void receive(Rank from, BufferRef into, std::size_t size)
    {
        receive_reducing(from, into, std::nullopt, size);
    }
    // `into` gets `own` combined with what arrives.
    void receive_reducing(Rank from, BufferRef into, std::optional<BufferRef> own,
                          std::size_t size);

    struct RoundEnd : std::suspend_always {
        void await_suspend(std::coroutine_handle<> waiting) const
        {
            schedule.resume_later(waiting);
        }
        Schedule& schedule;
    };
    RoundEnd end_round() { return {{}, *this}; }

    // Neither may be asked for again while messages point into it.
    BufferRef scratch(std::size_t size) { return BufferRef{scratch_.reserve(size)}; }
    BlocksByHost& order_by_host(std::size_t first, BufferRef buffer)
    {
        return by_host_.emplace(topology(), first, args().blocks, buffer);
    }

    // ---- For the request.

    // Leads to on_schedule_end(), with no message in flight.
    void start(Task task)
    {
        task_ = std::move(task);
        resume_later(task_.handle());
    }
    bool is_running() const { return task_.handle() != nullptr; }
    void add_awaited(std::vector<Peer*>& peers) const;

private:
    struct Entry final : Message {
        using Message::Message;

        std::size_t expected_size = 0; // 0 for a send
        iovec piece{};
        MessageBuffer buffer;
    };

    Entry& next_entry(std::size_t expected_size);
    BufferView view_for(Entry& entry, BufferRef place, std::optional<BufferRef> own,
                        std::size_t size) const;
    void resume_later(std::coroutine_handle<> waiting)
    {
        waiting_ = waiting;
        wait();
    }
    void run() override;
    void on_message_end(const Message& message, const Failure* failure) noexcept override;

    RequestBase& request_;
    unsigned channel_;
    std::vector<std::unique_ptr<Entry>> entries_;
    std::size_t entries_used_ = 0;

    Task task_;
    std::coroutine_handle<> waiting_;
    Scratch scratch_;
    std::optional<BlocksByHost> by_host_;
};

} // namespace weft::coll
