// The threading models, and the background thread beside them. Meant for ThreadSanitizer.
#include "support/window.h"
#include "threads.h"

#include <thread>

namespace weft::test {

namespace {

constexpr std::size_t workers = 3;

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
        CHECK_EQ(result, -FI_EAGAIN);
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

// As an MPI library and a storage client do: each has its own fabric, and the same tags and keys.
TEST_ON_EACH_LINK(independent_users_in_one_process_do_not_disturb_each_other)
{
    const auto user = [](Options options, int lives) -> Body {
        options.caps = one_sided_caps;
        return [options, lives] {
            for (int life = 0; life < lives; ++life) {
                Pair pair{options};
                Bytes memory = blank(eager_sized);
                fid_mr* opened = nullptr;
                CHECK_EQ(fi_mr_reg(pair.b.domain().domain.get(), memory.data(), memory.size(),
                                   remote_rights, 0, 1, 0, &opened, nullptr),
                         0);
                const Owned<fid_mr> region{opened};
                for (int round = 0; round < 6 / lives; ++round) {
                    const Stream stream{pair.a, pair.b, B, 0};
                    exchange(stream, stream);
                    const Op& written =
                        write(pair.a, {B, 0, 1}, eager_sized, {.flags = FI_DELIVERY_COMPLETE});
                    succeeds(written);
                    pair.check_round_trip(); // Shows the sanitizer that b has done writing.
                    check_same(memory, written.buffer);
                }
            }
        };
    };
    run_together({user({.threading = FI_THREAD_DOMAIN}, 1),
                  user({.threading = FI_THREAD_SAFE,
                        .addr_format = FI_SOCKADDR_IN,
                        .progress = FI_PROGRESS_AUTO},
                       3),
                  user({.threading = FI_THREAD_COMPLETION, .separate_queues = true}, 6)});
}

// The model takes no lock, and the vector's own thread is none of the application's.
TEST_ON_EACH_LINK(asynchronous_insertions_go_on_beside_traffic_under_every_model)
{
    for (const fi_threading model : {FI_THREAD_DOMAIN, FI_THREAD_COMPLETION, FI_THREAD_SAFE}) {
        const Note note{"model", model};
        const auto domain =
            std::make_shared<const Domain>(Options{.threading = model, .av_flags = FI_EVENT});
        const Owned<fid_eq> eq = domain->open_eq();
        Endpoint a{domain};
        Endpoint b;
        CHECK_EQ(bind_vector(a.av(), &eq->fid, 0), 0);
        const auto await_inserted = [&](std::size_t count) {
            std::uint32_t event = 0;
            fi_eq_entry entry{};
            CHECK_EQ(fi_eq_sread(eq.get(), &event, &entry, sizeof entry, patience_ms, 0),
                     sizeof entry);
            CHECK_EQ(entry.data, count);
        };
        for (const Endpoint* known : {&a, &b}) {
            const Name name = known->name();
            b.insert(name);
            CHECK_EQ(fi_av_insert(a.av(), name.data(), 1, nullptr, 0, nullptr), 0);
            await_inserted(1);
        }

        const Stream out{a, b, B, 0};
        const Stream in{b, a, A, 0};
        for (std::size_t i = 0; i < messages_each(); ++i) {
            const std::string port = std::to_string(i + 1); // Nothing is sent there.
            CHECK_EQ(fi_av_insertsym(a.av(), "127.1.0.1", 50, port.c_str(), 1, nullptr, 0, nullptr),
                     0);
            for (const Stream* stream : {&out, &in}) {
                stream->send(i);
                stream->receive(i);
                stream->await_sent(i);
                stream->await_received(i);
            }
        }
        for (std::size_t i = 0; i < messages_each(); ++i)
            await_inserted(50);
    }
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
