// The threading models, and the background thread beside them. Meant for ThreadSanitizer.
#include "support/pair.h"

#include <exception>
#include <thread>

namespace weft::test {

namespace {

constexpr std::size_t workers = 3;

std::size_t messages_each()
{
    return full_run() ? 3000 : 300;
}

// Mostly small, with every protocol among them.
std::size_t size_of_message(std::size_t index)
{
    if (index % 50 == 49)
        return current_link().eager_max + 1;
    return index % 10 == 9 ? eager_sized : index % 300;
}

using Body = std::function<void()>;

// Runs each body on a new thread, whose waits poll nothing at first, and meanwhile one on this
// thread. Rethrows a failure.
void run_together(const std::vector<Body>& bodies, const Body& meanwhile = {})
{
    std::vector<std::exception_ptr> failures(bodies.size());
    {
        std::vector<std::jthread> threads;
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
void exchange(const Stream& out, const Stream& in)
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

// A stream each way between a and b.
struct Conversation {
    Conversation(Endpoint& a, Endpoint& b, std::uint64_t tag = 0)
        : a{a}, b{b}, to_b{a, b, B, tag}, to_a{b, a, A, tag}
    {}

    void speak_as_a() const
    {
        a.attach();
        exchange(to_b, to_a);
    }

    void speak_as_b() const
    {
        b.attach();
        exchange(to_a, to_b);
    }

    Endpoint& a;
    Endpoint& b;
    Stream to_b;
    Stream to_a;
};

void run_conversations(Pair& pair, std::size_t count, std::vector<Body> bodies)
{
    for (std::uint64_t tag = 0; tag < count; ++tag) {
        const auto conversation = std::make_shared<Conversation>(pair.a, pair.b, tag);
        bodies.emplace_back([conversation] { conversation->speak_as_a(); });
        bodies.emplace_back([conversation] { conversation->speak_as_b(); });
    }
    run_together(bodies);
}

// A ring of endpoints in one domain, each with a thread, none connected beforehand.
void run_ring(const Options& options)
{
    const auto domain = std::make_shared<const Domain>(options);
    std::array<Endpoint, workers> ring{Endpoint{domain}, Endpoint{domain}, Endpoint{domain}};
    introduce({&ring[0], &ring[1], &ring[2]});
    std::vector<Stream> streams;
    std::vector<Body> bodies;
    for (std::size_t i = 0; i < workers; ++i) {
        streams.emplace_back(ring[i], ring[(i + 1) % workers], (i + 1) % workers, 0);
        bodies.emplace_back([&, i] {
            ring[i].attach();
            exchange(streams[i], streams[(i + workers - 1) % workers]);
        });
    }
    run_together(bodies);
}

// Polls one queue of an endpoint and leaves the other alone.
class OneQueue final : public Polled {
public:
    OneQueue(Endpoint& endpoint, fid_cq* cq) : endpoint_{endpoint}, cq_{cq} {}
    void poll() override { endpoint_.poll(cq_); }

private:
    Endpoint& endpoint_;
    fid_cq* cq_;
};

} // namespace

TEST_PAIR(safe_threads_share_an_endpoint_and_its_queue, .threading = FI_THREAD_SAFE)
{
    run_conversations(*this, workers, {});
}

TEST_PAIR(safe_threads_change_the_vector_during_traffic, .threading = FI_THREAD_SAFE)
{
    const auto churn = [&] {
        std::vector<fi_addr_t> added;
        for (unsigned port = 1; port <= 2000; ++port) { // Grows the table. Nothing is sent there.
            fi_addr_t& address = added.emplace_back();
            const std::string service = std::to_string(port);
            CHECK_EQ(fi_av_insertsvc(a.av(), "127.0.0.1", service.c_str(), &address, 0, nullptr),
                     1);
            CHECK_EQ(address, B + port);
        }
        CHECK_EQ(fi_av_remove(a.av(), added.data(), added.size(), 0), 0);
    };
    run_conversations(*this, 2, {churn});
}

// weft takes no lock until a second thread calls, so the moment of that call is the delicate one.
TEST_ON_EACH_LINK(a_second_safe_thread_may_join_while_the_first_is_busy)
{
    for (unsigned round = 0; round < 5; ++round) {
        Pair pair{{.threading = FI_THREAD_SAFE}};
        const Conversation first{pair.a, pair.b, 1};
        const Stream to_self{pair.a, pair.a, A, 2};
        const auto latecomer = [&] {
            sleep_ms(round);
            pair.a.attach();
            exchange(to_self, to_self);
        };
        pair.b.detach();
        run_together({latecomer, [&] { first.speak_as_b(); }}, [&] { first.speak_as_a(); });
    }
}

TEST_PAIR(a_safe_thread_waits_in_sread_while_another_posts, .threading = FI_THREAD_SAFE,
          .wait_obj = FI_WAIT_UNSPEC)
{
    Op& receive = b.incoming(rendezvous_sized());
    Op& send = a.outgoing(rendezvous_sized());
    const auto wait = [&] {
        fi_cq_tagged_entry entry{};
        CHECK_EQ(fi_cq_sread(b.receive_cq(), &entry, 1, nullptr, -1), 1);
        CHECK_EQ(entry.op_context, &receive);
    };
    const auto act = [&] {
        sleep_ms(10);
        a.attach();
        b.start_receive(receive);
        a.start_send(send, B);
        succeeds(send);
    };
    run_together({wait, act});
    check_pattern(receive.buffer, send.seed);
}

TEST(a_signal_ends_a_wait_in_sread)
{
    const Endpoint endpoint{{.threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_UNSPEC}};
    const auto wait = [&] {
        fi_cq_tagged_entry entry{};
        const ssize_t result = fi_cq_sread(endpoint.receive_cq(), &entry, 1, nullptr, -1);
        CHECK(result == -FI_EAGAIN || result == -FI_ECANCELED);
    };
    const auto signal = [&] {
        sleep_ms(10);
        CHECK_EQ(fi_cq_signal(endpoint.receive_cq()), 0);
    };
    run_together({wait, signal});
}

TEST_ON_EACH_LINK(safe_threads_open_and_close_endpoints_in_one_domain)
{
    const auto domain = std::make_shared<const Domain>(Options{.threading = FI_THREAD_SAFE});
    const auto cycle = [&] {
        for (int round = 0; round < 5; ++round) {
            Endpoint a{domain};
            Endpoint b{domain};
            introduce({&a, &b});
            check_delivered(a.send(B, eager_sized), b.receive(eager_sized));
        }
    };
    run_together({cycle, cycle, cycle});
}

TEST_ON_EACH_LINK(completion_threads_each_drive_an_endpoint_of_one_domain)
{
    run_ring({.threading = FI_THREAD_COMPLETION});
}

TEST_ON_EACH_LINK(completion_threads_each_drive_an_endpoint_with_two_queues)
{
    run_ring({.threading = FI_THREAD_COMPLETION, .separate_queues = true});
}

// The model asks the application to serialise only what shares a queue.
TEST_PAIR(completion_threads_split_an_endpoints_sends_from_its_receives,
          .threading = FI_THREAD_COMPLETION, .separate_queues = true)
{
    const Conversation conversation{a, b};
    const auto send = [&] {
        const OneQueue polled{a, a.send_cq()};
        for (std::size_t i = 0; i < messages_each(); ++i) {
            conversation.to_b.send(i);
            conversation.to_b.await_sent(i);
        }
    };
    const auto receive = [&] {
        const OneQueue polled{a, a.receive_cq()};
        for (std::size_t i = 0; i < messages_each(); ++i) {
            conversation.to_a.receive(i);
            conversation.to_a.await_received(i);
        }
    };
    run_together({send, receive, [&] { conversation.speak_as_b(); }});
}

TEST_PAIR(domain_threads_hand_an_endpoint_over_with_operations_in_flight)
{
    const Stream stream{a, b, B, 0};
    constexpr std::size_t turn = 10;
    for (std::size_t next = 0; next <= messages_each(); next += turn) {
        run_together({[&] {
            a.attach();
            b.attach();
            for (std::size_t i = next; i < std::min(next + turn, messages_each()); ++i) {
                stream.send(i);
                stream.receive(i);
            }
            for (std::size_t i = next - std::min(next, turn); i < next; ++i) {
                stream.await_sent(i);
                stream.await_received(i);
            }
        }});
    }
}

// Pauses of about the background thread's period make the two meet at every stage of a send.
TEST_ON_EACH_LINK(the_background_thread_steps_in_and_out_under_every_model)
{
    for (const fi_threading model : {FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_SAFE}) {
        const Note note{"model", model};
        Pair pair{{.threading = model}};
        const Stream stream{pair.a, pair.b, B, 0};
        std::atomic<std::size_t> received{0};
        const auto send_and_never_poll = [&] {
            Random random{model};
            for (std::size_t i = 0; i < messages_each(); ++i) {
                stream.send(i);
                if (random.below(4) == 0)
                    std::this_thread::sleep_for(std::chrono::microseconds{random.below(1500)});
                if (i % 20 == 19) // Relaxed, so that the wait orders nothing.
                    wait_until([&] { return received.load(std::memory_order_relaxed) > i; });
            }
        };
        const auto receive = [&] {
            pair.b.attach();
            for (std::size_t i = 0; i < messages_each(); ++i) {
                stream.receive(i);
                stream.await_received(i);
                received.store(i + 1, std::memory_order_relaxed);
            }
        };
        run_together({send_and_never_poll, receive});
        for (std::size_t i = 0; i < messages_each(); ++i)
            stream.await_sent(i);
    }
}

} // namespace weft::test
