// Connections that end while other threads use the queue that they share.
#include "threads.h"

#include "contract/endpoints/shared_queue.h"

namespace weft::test {
namespace {

constexpr Options for_threads{.threading = FI_THREAD_SAFE, .wait_obj = FI_WAIT_UNSPEC};

// Sets the flag however its scope ends, so that a failed check leaves no thread waiting.
struct SetAtEnd {
    ~SetAtEnd() { flag = true; }
    std::atomic<bool>& flag;
};

// Leaves a long send and a receive unfinished.
std::array<const Op*, 2> start_transfers(Sibling& sibling)
{
    return {&sibling.send(rendezvous_sized()), &sibling.receive(8)};
}

void end_in_each_way(SharedQueue& queue, const Listener& listener, Process& victim)
{
    enum class Way { closes, shuts_down, peer_closes };
    const SharedDomain callers = domain_for(FI_EP_MSG);
    for (std::size_t round = 0; round < (soaking() ? 50 : 3); ++round) {
        for (const Way way : {Way::closes, Way::shuts_down, Way::peer_closes}) {
            const Note note{"way", way};
            Side caller{callers};
            Sibling& sibling = queue.admit(listener, caller);
            const Op& last = caller.receive(rendezvous_sized());
            const auto [send, receive] = start_transfers(sibling);
            if (way == Way::closes) {
                sibling.close();
                check_received(last, *send);
                continue;
            }
            if (way == Way::shuts_down) {
                CHECK_EQ(fi_shutdown(sibling.ep(), 0), 0);
                check_delivered(*send, last);
            } else {
                caller.close();
            }
            queue.events.expect(FI_SHUTDOWN, sibling.id());
            finishes(*send);
            CHECK_NE(finishes(*receive).err, 0);
            sibling.close();
        }
    }

    victim.write(listener.name);
    Sibling& bereaved = queue.accept(listener);
    victim.await();
    const auto unfinished = start_transfers(bereaved);
    CHECK(victim.kill());
    for (const Op* op : unfinished)
        CHECK_NE(finishes(*op).err, 0);
    bereaved.close();
}

// With `timeout_ms`, the reader sleeps.
void check_siblings_are_unharmed(std::optional<int> timeout_ms)
{
    Process victim{[](const Channel& server) {
        server.sleep_until_readable();
        const Side side{domain_for(FI_EP_MSG)};
        side.connect(server.read());
        side.expect(FI_CONNECTED);
        server.signal();
        sleep_forever();
    }};
    const Listener listener{domain_for(FI_EP_MSG, for_threads)};
    SharedQueue queue{listener.domain};
    Side partner{domain_for(FI_EP_MSG, for_threads)};
    Sibling& steady = queue.admit(listener, partner);
    detach_all();

    std::atomic<bool> have_all_ended{false};
    std::atomic<bool> has_stream_ended{false};
    const auto read_queue = [&] {
        while (!has_stream_ended || !have_all_ended) {
            if (!take_entry_from(queue.cq(), timeout_ms))
                std::this_thread::yield();
        }
    };
    const auto stream = [&] {
        const SetAtEnd end{has_stream_ended};
        partner.attach();
        for (std::size_t i = 0; !have_all_ended; ++i) {
            const std::size_t size = size_of_message(i);
            const Transfer in{partner.send(size), steady.receive(size)};
            const Transfer out{steady.send(size), partner.receive(size)};
            check_delivered(in.send, in.receive);
            check_delivered(out.send, out.receive);
            for (Op* op : {&in.send, &in.receive, &out.send, &out.receive})
                op->buffer = Bytes{}; // The operations stay until the end.
        }
    };
    run_together({read_queue, stream}, [&] {
        const SetAtEnd end{have_all_ended};
        end_in_each_way(queue, listener, victim);
    });
}

} // namespace

TEST_ON_EACH_LINK(the_end_of_a_connection_harms_no_sibling_while_a_thread_polls_their_queue)
{
    check_siblings_are_unharmed({});
}

TEST_ON_EACH_LINK(the_end_of_a_connection_harms_no_sibling_while_a_thread_sleeps_on_their_queue)
{
    check_siblings_are_unharmed(100);
}

} // namespace weft::test
