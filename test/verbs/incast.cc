// Credits keep many senders from overrunning one receiver's buffers.
#include "recorded.h"
#include "support/job.h"

namespace weft::test {
namespace {

constexpr std::size_t incast_senders = 16;
constexpr std::size_t incast_size = 4200; // No two share a packet.

// Whether the receiver is stopped during each wave. The last meets queue pairs that are deep.
constexpr std::array is_stopped_in_wave{true, false, true};

// More than a queue pair has credits for at first, but so few that none is refused with -FI_EAGAIN.
constexpr std::size_t sure_to_be_accepted = 40;

std::size_t messages_in_wave()
{
    return soaking() ? 400 : sure_to_be_accepted;
}

std::uint64_t receiver_not_ready_count()
{
    const std::string counters = "/sys/class/infiniband/rxe0/ports/1/hw_counters/";
    return std::stoull(contents_of(counters + "rcvd_rnr_err")) +
           std::stoull(contents_of(counters + "send_rnr_err"));
}

Envelope nth_of(std::size_t sender, std::size_t message)
{
    return {.tag = sender, .seed = sender << 32 | message};
}

void send_wave(Endpoint& endpoint, const Rank& rank, std::size_t messages)
{
    std::vector<const Op*> sends;
    sends.reserve(messages);
    for (std::size_t message = 0; message < messages; ++message) {
        sends.push_back(&endpoint.send(0, incast_size, nth_of(rank.index, message)));
        if (sends.size() == std::min(messages, sure_to_be_accepted))
            rank.launcher.signal();
    }
    // Sixteen that spin would starve the receiver. Their progress threads do the work.
    rank.launcher.sleep_until_readable();
    rank.launcher.await();
    for (const Op* send : sends)
        succeeds(*send);
    endpoint.forget_done();
}

void receive_wave(Endpoint& endpoint, std::size_t messages)
{
    for (std::size_t message = 0; message < messages; ++message) {
        for (std::size_t sender = 1; sender <= incast_senders; ++sender) {
            const Envelope envelope = nth_of(sender, message);
            check_received(endpoint.receive(incast_size, envelope), incast_size,
                           envelope.seed.value_or(0));
        }
        endpoint.forget_done();
    }
}

void take_part_in_incast(Rank& rank)
{
    Endpoint endpoint;
    rank.introduce({&endpoint});
    // The first wave is one message, which connects.
    for (std::size_t wave = 0; wave <= is_stopped_in_wave.size(); ++wave) {
        const std::size_t messages = wave == 0 ? 1 : messages_in_wave();
        rank.launcher.sleep_until_readable();
        rank.launcher.await();
        if (rank.index != 0) {
            send_wave(endpoint, rank, messages);
        } else {
            receive_wave(endpoint, messages);
            rank.launcher.signal();
        }
    }
    check_stayed_on_verbs(endpoint);
    CHECK_EQ(on_verbs(endpoint, Counter::reconnects), 0);
    rank.barrier();
}

void run_wave(Job& job, bool is_stopped)
{
    const auto await = [](const Channel& rank) {
        rank.sleep_until_readable();
        rank.await();
    };
    if (is_stopped)
        job[0].stop();
    for (std::size_t rank = 0; rank <= incast_senders; ++rank)
        job[rank].signal();
    for (std::size_t sender = 1; sender <= incast_senders; ++sender)
        await(job[sender]);
    if (is_stopped) {
        sleep_ms(soaking() ? 2000 : 200);
        job[0].resume();
    }
    await(job[0]);
    for (std::size_t sender = 1; sender <= incast_senders; ++sender)
        job[sender].signal();
}

void check_incast_meets_buffers()
{
    const std::uint64_t before = receiver_not_ready_count();
    Job job{1 + incast_senders, take_part_in_incast};
    run_wave(job, false);
    for (std::size_t wave = 0; wave < is_stopped_in_wave.size(); ++wave) {
        const Note note{"wave", wave};
        run_wave(job, is_stopped_in_wave[wave]);
        CHECK_EQ(receiver_not_ready_count() - before, 0);
    }
    job.join();
}

} // namespace

TEST(an_incast_from_16_senders_causes_no_rnr_retry)
{
    const SoftDevices devices{"net0"};
    check_incast_meets_buffers();
}

TEST(an_incast_causes_no_rnr_retry_with_8_mib_of_locked_memory)
{
    const SoftDevices devices{"net0"};
    Process limited{[](const Channel&) {
        limit_locked_memory(8 * MiB);
        check_incast_meets_buffers();
    }};
    limited.join();
}

TEST(an_incast_causes_no_rnr_retry_without_a_shared_receive_queue)
{
    const SoftDevices devices{"net0"};
    shim::pretend("no-srq");
    check_incast_meets_buffers();
}

} // namespace weft::test
