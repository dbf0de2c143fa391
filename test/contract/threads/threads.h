// What the tests of several threads share.
#pragma once

#include "support/pair.h"

#include <exception>
#include <functional>
#include <future>
#include <thread>

namespace weft::test {

// The thread's waits poll nothing at first. get() rethrows its failure.
inline std::future<void> in_thread(std::function<void()> body)
{
    return std::async(std::launch::async, std::move(body));
}

inline std::size_t messages_each()
{
    return soaking() ? 3000 : 300;
}

// Mostly small, with every protocol among them.
inline std::size_t size_of_message(std::size_t index)
{
    if (index % 50 == 49)
        return current_link().eager_max + 1;
    return index % 10 == 9 ? eager_sized : index % 300;
}

using Body = std::function<void()>;

// Runs each body on a new thread, whose waits poll nothing at first, and meanwhile one on this
// thread. Rethrows a failure.
inline void run_together(const std::vector<Body>& bodies, const Body& meanwhile = {})
{
    std::vector<std::exception_ptr> failures(bodies.size());
    {
        std::vector<std::jthread> threads;
        threads.reserve(bodies.size());
        for (std::size_t i = 0; i < bodies.size(); ++i) {
            threads.emplace_back([&, i] {
                try {
                    bodies[i]();
                } catch (...) {
                    failures[i] = std::current_exception();
                }
            });
        }
        if (meanwhile)
            meanwhile();
    }
    for (const std::exception_ptr& failure : failures)
        if (failure)
            std::rethrow_exception(failure);
}

// Messages with one tag, from one endpoint to another. Its operations are made beforehand, so that
// the threads which run its two ends share nothing but weft, and no lock of the test's hides a
// race.
class Stream {
public:
    Stream(Endpoint& sender, Endpoint& receiver, fi_addr_t to, std::uint64_t tag)
        : sender_{sender}, receiver_{receiver}, to_{to}, tag_{tag}
    {
        for (std::size_t i = 0; i < messages_each(); ++i)
            transfers_.push_back(
                {sender.outgoing(size_of_message(i)), receiver.incoming(size_of_message(i))});
    }

    void send(std::size_t index) const
    {
        sender_.start_send(transfers_[index].send, to_, {.tag = tag_});
    }

    void receive(std::size_t index) const
    {
        receiver_.start_receive(transfers_[index].receive, {.tag = tag_});
    }

    void await_sent(std::size_t index) const { succeeds(transfers_[index].send); }

    void await_received(std::size_t index) const
    {
        check_received(transfers_[index].receive, transfers_[index].send);
    }

private:
    Endpoint& sender_;
    Endpoint& receiver_;
    fi_addr_t to_;
    std::uint64_t tag_;
    std::vector<Transfer> transfers_;
};

// Sends on one stream and receives on another, a window at a time.
inline void exchange(const Stream& out, const Stream& in)
{
    constexpr std::size_t window = 10;
    for (std::size_t first = 0; first < messages_each(); first += window) {
        for (std::size_t i = first; i < first + window; ++i) {
            out.send(i);
            in.receive(i);
        }
        for (std::size_t i = first; i < first + window; ++i) {
            out.await_sent(i);
            in.await_received(i);
        }
    }
}

} // namespace weft::test
