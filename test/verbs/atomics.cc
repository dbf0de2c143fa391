// The adapter's own atomics, which weft uses only if they are coherent with the processor's.
#include "recorded.h"

#include <rdma/fi_atomic.h>

namespace weft::test {
namespace {

// Runs atomics on one word without waiting for any, and works out what each must fetch.
class AtomicRun {
public:
    AtomicRun(Endpoint& initiator, Place place) : initiator_{initiator}, place_{place}
    {
        Op& zero = initiator.outgoing(8);
        std::memset(zero.data(), 0, zero.size());
        start_write(initiator, zero, place);
        succeeds(zero);
    }

    void add(std::uint64_t operand) { fetch(FI_SUM, operand, value_ + operand); }
    void multiply(std::uint64_t operand) { fetch(FI_PROD, operand, value_ * operand); }

    void swap_if(bool matches, std::uint64_t operand)
    {
        Step& step = begin_step(operand, matches ? operand : value_);
        step.compared = matches ? step.fetched : ~step.fetched;
        post([&] {
            return fi_compare_atomic(initiator_.ep(), &step.operand, 1, nullptr, &step.compared,
                                     nullptr, step.result.data(), nullptr, place_.peer,
                                     place_.address, place_.key, FI_UINT64, FI_CSWAP, &step.result);
        });
    }

    // Three that an adapter can do. The operands differ in every byte, so byte order shows.
    void add_and_swap()
    {
        add(random_.next());
        swap_if(true, random_.next());
        swap_if(false, random_.next());
    }

    // Returns the word's value after them.
    std::uint64_t check()
    {
        for (; !steps_.empty(); steps_.pop_front()) {
            succeeds(steps_.front().result);
            CHECK_EQ(word_at(steps_.front().result.buffer), steps_.front().fetched);
        }
        return value_;
    }

    static std::uint64_t word_at(ByteView bytes)
    {
        std::uint64_t word = 0;
        std::memcpy(&word, bytes.data(), sizeof word);
        return word;
    }

private:
    struct Step {
        Op& result;
        std::uint64_t operand;
        std::uint64_t fetched;
        std::uint64_t compared = 0;
    };

    Step& begin_step(std::uint64_t operand, std::uint64_t outcome)
    {
        return steps_.emplace_back(
            Step{initiator_.incoming(8), operand, std::exchange(value_, outcome)});
    }

    void fetch(fi_op op, std::uint64_t operand, std::uint64_t outcome)
    {
        Step& step = begin_step(operand, outcome);
        post([&] {
            return fi_fetch_atomic(initiator_.ep(), &step.operand, 1, nullptr, step.result.data(),
                                   nullptr, place_.peer, place_.address, place_.key, FI_UINT64, op,
                                   &step.result);
        });
    }

    Endpoint& initiator_;
    Place place_;
    Random random_{1};
    std::uint64_t value_ = 0;
    std::deque<Step> steps_;
};

std::size_t atomics_among(const std::vector<shim::Request>& requests)
{
    return number_of(IBV_WR_ATOMIC_FETCH_AND_ADD, requests) +
           number_of(IBV_WR_ATOMIC_CMP_AND_SWP, requests);
}

// Returns the requests of that many calls of add_and_swap().
std::vector<shim::Request> requests_of_atomics(std::size_t rounds)
{
    WarmPair pair;
    const Window window{pair.b, B, 8};
    await_direct_access(pair.a, window.at());
    AtomicRun run{pair.a, window.at()};
    settle();
    return requests_during([&] {
        for (std::size_t round = 0; round < rounds; ++round) {
            run.add_and_swap();
            const std::uint64_t expected = run.check();
            CHECK_EQ(AtomicRun::word_at(window.bytes()), expected);
        }
    });
}

} // namespace

TEST(a_coherent_fetch_add_or_compare_and_swap_is_one_work_request)
{
    const RecordedRail rail{"coherent-atomics"};
    const std::size_t rounds = soaking() ? 500 : 16;
    const auto requests = requests_of_atomics(rounds);
    CHECK_EQ(number_of(IBV_WR_ATOMIC_FETCH_AND_ADD, requests), rounds);
    CHECK_EQ(number_of(IBV_WR_ATOMIC_CMP_AND_SWP, requests), 2 * rounds);
    CHECK_LE(requests.size(), 3 * rounds + rounds / 8);
}

TEST(atomics_that_are_not_coherent_are_never_the_adapters)
{
    const RecordedRail rail;
    CHECK_EQ(atomics_among(requests_of_atomics(4)), 0);
}

TEST(coherent_atomics_complete_at_a_stopped_target)
{
    const RecordedRail rail{"coherent-atomics"};
    Process target{[](const Channel& parent) {
        Endpoint endpoint{with_rma};
        const Window window{endpoint, connect(endpoint, parent), 8};
        announce(window.at(), parent);
        const auto expected = parent.read_value<std::uint64_t>();
        CHECK_EQ(AtomicRun::word_at(window.bytes()), expected);
        window.check_guards();
    }};
    Endpoint endpoint{with_rma};
    const Place place = learn_window(connect(endpoint, target), target);
    AtomicRun run{endpoint, place};
    await_direct_access(endpoint, place);
    target.stop();
    for (int round = 0; round < 20; ++round) // More than a shallow queue holds.
        run.add_and_swap();
    const std::uint64_t expected = run.check();
    target.resume();
    target.write_value(expected);
    target.join();
}

TEST(coherent_atomics_keep_their_order_with_those_of_the_targets_processor)
{
    const RecordedRail rail{"coherent-atomics"};
    VerbsPair pair;
    const Window window{pair.b, B, 8};
    await_direct_access(pair.a, window.at());
    AtomicRun run{pair.a, window.at()};
    const auto requests = requests_during([&] {
        for (int round = 0; round < (soaking() ? 500 : 10); ++round) {
            run.add_and_swap();
            run.multiply(3);
            run.add(1);
            run.multiply(5);
            const std::uint64_t expected = run.check();
            CHECK_EQ(AtomicRun::word_at(window.bytes()), expected);
        }
    });
    CHECK_GT(atomics_among(requests), 0);
}

} // namespace weft::test
