// A sender that ends without closing its endpoint, while its receiver is busy.
#include "support/usage.h"
#include "support/window.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <thread>

namespace weft::test {

namespace {

// The receiver makes no call until the sender has ended, or has had time to.
void leave_alone(const Process& sender)
{
    for (int waited = 0; waited < 100 && !sender.has_ended(); ++waited)
        sleep_ms(1);
}

void receive_each(Endpoint& endpoint, std::uint64_t count, std::size_t size)
{
    for (std::uint64_t seed = 0; seed < count; ++seed) {
        const Note note{"message", seed};
        check_received(endpoint.receive(size), size, seed);
        endpoint.forget_done();
    }
}

} // namespace

// _exit gives weft no chance to do anything more.
TEST_ON_EACH_LINK(every_send_that_has_completed_outlives_its_process)
{
    for (const std::size_t size : {std::size_t{8}, inject_size, 2 * KiB, eager_sized}) {
        const Note note{"size", size};
        constexpr std::uint64_t count = 500;
        Process sender{[&](const Channel& parent) {
            Endpoint endpoint;
            const fi_addr_t peer = connect(endpoint, parent);
            parent.await();
            for (std::uint64_t seed = 0; seed < count; ++seed)
                succeeds(endpoint.send(peer, size, {.seed = seed}));
            _exit(EXIT_SUCCESS);
        }};
        Endpoint endpoint;
        connect(endpoint, sender);
        sender.signal();
        leave_alone(sender);
        receive_each(endpoint, count, size);
        sender.join();
    }
}

TEST_ON_EACH_LINK(exit_delivers_the_injects_that_were_accepted_and_says_no_goodbye)
{
    for (const bool is_connected : {true, false}) {
        const Note note{"connected", is_connected};
        constexpr std::uint64_t count = 1000;
        Process sender{[&](const Channel& parent) {
            Endpoint endpoint;
            const fi_addr_t peer =
                is_connected ? connect(endpoint, parent) : meet(endpoint, parent);
            parent.await();
            for (std::uint64_t seed = 0; seed < count; ++seed)
                endpoint.inject(peer, inject_size, {.seed = seed});
            std::exit(EXIT_SUCCESS);
        }};
        Endpoint endpoint;
        const fi_addr_t peer = is_connected ? connect(endpoint, sender) : meet(endpoint, sender);
        sender.signal();
        leave_alone(sender);
        receive_each(endpoint, count, inject_size);
        sender.join();
        fails_with(FI_ECONNRESET, endpoint.receive(8, {.source = peer}));
    }
}

TEST_ON_EACH_LINK(exit_delivers_injected_writes_and_an_inject_behind_a_fence)
{
    constexpr std::uint64_t words = 1000;
    Process initiator{[](const Channel& parent) {
        Endpoint endpoint{{.caps = one_sided_caps}};
        const Place place = learn_window(connect(endpoint, parent), parent);
        const Bytes bytes = pattern(8 * words, 1);
        for (std::uint64_t at = 0; at < bytes.size(); at += 8) {
            post([&] {
                return fi_inject_write(endpoint.ep(), &bytes[at], 8, place.peer, at, place.key);
            });
        }
        endpoint.send(place.peer, 8, {.flags = FI_FENCE | FI_INJECT, .seed = 2});
        std::exit(EXIT_SUCCESS);
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Window window{endpoint, A, 8 * words};
    connect(endpoint, initiator);
    announce(window.at(), initiator);
    leave_alone(initiator);
    check_received(endpoint.receive(8), 8, 2);
    check_pattern(window.bytes(), 1);
    initiator.join();
}

// By then a destructor may have had the buffers. Here they fault when they are touched.
TEST_ON_EACH_LINK(exit_delivers_an_inject_past_a_long_send_or_read_and_touches_neither_buffer)
{
    static constexpr std::size_t size = 4 * MiB;
    for (const bool is_read : {false, true}) {
        const Note note{"read", is_read};
        Process target{[&](const Channel& parent) {
            Endpoint endpoint{{.caps = one_sided_caps}};
            const Window window{endpoint, A, size};
            connect(endpoint, parent);
            announce(window.at(), parent);
            check_received(endpoint.receive(8), 8, 2);
            check_pattern(window.bytes().first(8), 1);
        }};
        Process initiator{[&](const Channel& parent) {
            Endpoint endpoint{{.caps = one_sided_caps}};
            const Place place = learn_window(connect(endpoint, target), target);
            void* gone = mmap(nullptr, size, is_read ? PROT_NONE : PROT_READ,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            fid_ep* ep = endpoint.ep();
            parent.signal();
            parent.await();
            CHECK_EQ(is_read ? fi_read(ep, gone, size, nullptr, place.peer, 0, place.key, nullptr)
                             : fi_tsend(ep, gone, size, nullptr, place.peer, 1, nullptr),
                     0);
            CHECK_EQ(mprotect(gone, size, PROT_NONE), 0);
            CHECK_EQ(fi_inject_write(ep, pattern(8, 1).data(), 8, place.peer, 0, place.key), 0);
            endpoint.inject(place.peer, 8, {.seed = 2});
            std::exit(EXIT_SUCCESS);
        }};
        // Until the exit has begun, an answer could rightly make the progress thread use them.
        initiator.await();
        target.stop();
        initiator.signal();
        const Stopwatch stopwatch;
        wait_until([&] { return initiator.has_ended() || stopwatch.elapsed() > Seconds{3}; });
        target.resume();
        initiator.join();
        target.join();
    }
}

TEST_ON_EACH_LINK(exit_ends_though_another_thread_keeps_reading_and_injecting)
{
    Process initiator{[](const Channel& parent) {
        Endpoint endpoint{{.caps = one_sided_caps}};
        const Place place = learn_window(connect(endpoint, parent), parent);
        std::thread{[&] {
            for (Bytes bytes(64 * KiB);;) {
                fi_read(endpoint.ep(), bytes.data(), bytes.size(), nullptr, place.peer, 0,
                        place.key, nullptr);
                fi_tinject(endpoint.ep(), nullptr, 0, place.peer, 0);
                fi_cq_tagged_entry entry{};
                fi_cq_read(endpoint.send_cq(), &entry, 1);
            }
        }}.detach();
        sleep_ms(20);
        std::exit(EXIT_SUCCESS);
    }};
    Endpoint endpoint{{.caps = one_sided_caps}};
    const Window window{endpoint, A, 64 * KiB};
    connect(endpoint, initiator);
    announce(window.at(), initiator);
    initiator.join();
}

TEST_ON_EACH_LINK(exit_gives_up_on_a_stopped_receiver_and_says_so)
{
    const Process receiver{[](const Channel& parent) {
        const Endpoint endpoint;
        parent.write(endpoint.name());
        poll_forever();
    }};
    const Name name = receiver.read();
    const Setting timeout{"FI_WEFT_TIMEOUT", "500ms"};
    const std::string said = stderr_of([&] {
        Process{[&](const Channel&) {
            Endpoint endpoint;
            const fi_addr_t peer = endpoint.insert(name);
            succeeds(endpoint.send(peer, 8, {.flags = FI_DELIVERY_COMPLETE}));
            ::kill(receiver.pid(), SIGSTOP);
            const Bytes payload = pattern(inject_size, 1);
            // The polls keep an adapter from packing them into fewer buffers than its peer has.
            for (Stopwatch refused; refused.elapsed() < Seconds{0.1}; endpoint.poll()) {
                if (fi_tinject(endpoint.ep(), payload.data(), payload.size(), peer, 0) == 0)
                    refused = {};
            }
            std::exit(EXIT_SUCCESS);
        }}.join();
    });
    CHECK_CONTAINS(said, "exit gives up");
    Pair{}.check_round_trip();
}

} // namespace weft::test
