// A process at its limit of address space.
#include "support/pair.h"
#include "support/usage.h"

#include <malloc.h>
#include <rdma/fi_tagged.h>
#include <sys/resource.h>

namespace weft::test {

namespace {

// Before any thread starts: an arena of its own would be address space in reserve.
void prepare_for_scarcity()
{
    if (sanitized())
        not_applicable("a sanitizer cannot run under RLIMIT_AS");
    CHECK_EQ(mallopt(M_ARENA_MAX, 1), 1);
}

// Leaves this much address space while it lives. The test's own helpers need memory, so only
// libfabric may be called meanwhile.
class Scarcity {
public:
    explicit Scarcity(std::size_t headroom)
    {
        grow_stack();
        CHECK_EQ(getrlimit(RLIMIT_AS, &plenty_), 0);
        malloc_trim(0);
        const rlimit scarce{address_space_bytes() + headroom, plenty_.rlim_max};
        CHECK_EQ(setrlimit(RLIMIT_AS, &scarce), 0);
    }
    Scarcity(const Scarcity&) = delete;
    Scarcity& operator=(const Scarcity&) = delete;
    ~Scarcity() { setrlimit(RLIMIT_AS, &plenty_); }

private:
    [[gnu::noinline]] static void grow_stack()
    {
        [[maybe_unused]] volatile char depth[512 * KiB];
        depth[0] = 0;
    }

    rlimit plenty_{};
};

// Repeats a call that keeps memory until it is refused. Returns how often it was accepted.
std::uint64_t count_until_out_of_memory(const std::function<ssize_t(std::uint64_t index)>& call,
                                        Where where = {})
{
    std::uint64_t accepted = 0;
    ssize_t result = 0;
    for (const Scarcity scarcity{256 * KiB}; (result = call(accepted)) == 0;)
        ++accepted;
    if (result != -FI_ENOMEM)
        fail(std::string{"the refusal was: "} + fi_strerror(static_cast<int>(-result)), where);
    return accepted;
}

// Its receiver waits for a message from it, and so lets these pile up for as long as it goes on.
void flood_until_cut_off(const Channel& parent)
{
    Endpoint endpoint{{.selective = true}};
    endpoint.expect_unowned();
    const fi_addr_t peer = connect(endpoint, parent);
    const Op& never_matched = endpoint.send(peer, 8, {.tag = 1, .flags = FI_MATCH_COMPLETE});
    parent.await();
    for (std::uint64_t seed = 0; !never_matched.done(); ++seed) {
        const Bytes payload = pattern(credit_free_size, seed);
        post([&] { return fi_tinject(endpoint.ep(), payload.data(), credit_free_size, peer, 0); });
        endpoint.poll();
    }
    fails_with(FI_ECONNRESET, never_matched);
}

} // namespace

TEST_ON_EACH_LINK(a_peer_whose_messages_no_longer_fit_in_memory_fails_alone)
{
    prepare_for_scarcity();
    for (const std::size_t headroom : {64 * KiB, 4 * MiB}) {
        const Note note{"headroom", headroom};
        Process flooder{flood_until_cut_off};
        Pair pair;
        Endpoint& a = pair.a;
        const fi_addr_t peer = connect(a, flooder);
        const Op& directed = a.receive(8, {.tag = 2, .source = peer});
        const Op& from_b = a.receive(8, {.tag = 2, .source = B});
        a.await_unexpected({.tag = 1});
        const std::uint64_t before = a.counters().total(Counter::unexpected);
        {
            const Scarcity scarcity{headroom};
            flooder.signal();
            for (const Stopwatch stopwatch;
                 a.counters().total(Counter::failures) == 0 &&
                 stopwatch.elapsed() < Seconds{default_patience_seconds};)
                fi_cq_read(a.receive_cq(), nullptr, 0);
        }
        CHECK_CONTAINS(fails_with(FI_ENOMEM, directed).text, "peer");
        check_delivered(pair.b.send(A, 8, {.tag = 2}), from_b);
        flooder.join();

        // The last one counted may be the one that did not fit.
        const std::uint64_t counted = a.counters().total(Counter::unexpected) - before;
        for (std::uint64_t seed = 0; seed + 1 < counted; ++seed)
            check_received(a.receive(credit_free_size), credit_free_size, seed);
        CHECK_EQ(a.counters().total(Counter::failures), 1);
    }
}

TEST_ON_EACH_LINK(a_sender_is_held_back_before_its_receivers_memory_runs_out)
{
    prepare_for_scarcity();
    for (const std::size_t size : {credit_free_size, 8 * KiB}) {
        const Note note{"size", size};
        const std::uint64_t count = 48 * MiB / std::max(size, 2 * credit_free_size);
        Process sender{[&](const Channel& parent) {
            Endpoint endpoint{{.selective = true}};
            const fi_addr_t peer = connect(endpoint, parent);
            const Bytes payload = pattern(size, 1);
            parent.await();
            for (std::uint64_t tag = 0; tag < count; ++tag) {
                post([&] {
                    return fi_tsend(endpoint.ep(), payload.data(), size, nullptr, peer, tag,
                                    nullptr);
                });
            }
            parent.await();
        }};
        Endpoint endpoint;
        connect(endpoint, sender);
        {
            const Scarcity scarcity{24 * MiB};
            sender.signal();
            for (const Stopwatch stopwatch; stopwatch.elapsed() < Seconds{0.5};)
                fi_cq_read(endpoint.receive_cq(), nullptr, 0);
        }
        CHECK_EQ(endpoint.counters().total(Counter::failures), 0);
        for (std::uint64_t tag = 0; tag < count; ++tag) {
            CHECK_EQ(check_received(endpoint.receive(size, {.ignore = any_tag}), size, 1).tag, tag);
            endpoint.forget_done();
        }
        sender.signal();
        sender.join();
    }
}

TEST_ON_EACH_LINK(a_receive_that_finds_no_memory_is_refused_and_the_earlier_ones_stand)
{
    prepare_for_scarcity();
    Pair pair{{.selective = true}};
    std::vector<std::uint64_t> words(1 << 20);
    const std::uint64_t posted = count_until_out_of_memory([&](std::uint64_t tag) {
        return fi_trecv(pair.b.ep(), &words.at(tag), 8, nullptr, A, tag, 0, nullptr);
    });
    CHECK_GT(posted, 0);
    for (std::uint64_t tag = 0; tag <= posted; ++tag)
        post([&] { return fi_tinject(pair.a.ep(), &tag, 8, B, tag); });
    pair.check_round_trip();
    for (std::uint64_t tag = 0; tag < posted; ++tag)
        CHECK_EQ(words[tag], tag);
    CHECK_EQ(words[posted], 0);
}

TEST_ON_EACH_LINK(a_send_that_finds_no_memory_is_refused_and_leaves_no_gap_in_the_stream)
{
    prepare_for_scarcity();
    Process receiver{[](const Channel& parent) {
        Endpoint endpoint;
        connect(endpoint, parent);
        const auto count = parent.read_value<std::uint64_t>();
        for (std::uint64_t tag = 0; tag < count; ++tag) {
            const Op& receive = endpoint.receive(credit_free_size, {.ignore = any_tag});
            CHECK_EQ(check_received(receive, credit_free_size, 1).tag, tag);
            endpoint.forget_done();
        }
        CHECK_EQ(succeeds(endpoint.receive(credit_free_size, {.ignore = any_tag})).len, 0);
    }};
    Endpoint endpoint{{.tx_op_flags = FI_MATCH_COMPLETE, .selective = true}};
    const fi_addr_t peer = connect(endpoint, receiver);
    const Bytes payload = pattern(credit_free_size, 1);
    receiver.write_value(count_until_out_of_memory([&](std::uint64_t tag) {
        for (;; fi_cq_read(endpoint.send_cq(), nullptr, 0)) {
            const ssize_t result = fi_tsend(endpoint.ep(), payload.data(), credit_free_size,
                                            nullptr, peer, tag, nullptr);
            if (result != -FI_EAGAIN)
                return result;
        }
    }));
    succeeds(endpoint.send(peer, 0));
    receiver.join();
}

// Each step leaves a little more, so that each allocation in turn is the one to fail.
TEST(an_endpoint_that_finds_no_memory_is_refused_and_leaves_nothing_behind)
{
    prepare_for_scarcity();
    const Domain domain{{.wait_obj = FI_WAIT_FD}};
    const auto av = domain.open_av();
    const auto cq = domain.open_cq();
    const auto open_and_close = [&] {
        fid_ep* ep = nullptr;
        int result = fi_endpoint(domain.domain.get(), domain.info.get(), &ep, nullptr);
        const Owned<fid_ep> owned{result == 0 ? ep : nullptr};
        result = result != 0 ? result : fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV);
        result = result != 0 ? result : fi_ep_bind(ep, &av->fid, 0);
        return result != 0 ? result : fi_enable(ep);
    };

    std::size_t refusals = 0;
    stderr_of([&] { // Each refusal is logged.
        const std::size_t descriptors = open_descriptors().size();
        for (std::size_t headroom = 0;; headroom += 4 * KiB + headroom / 8, ++refusals) {
            const Note note{"headroom", headroom};
            const int result = (Scarcity{headroom}, open_and_close());
            CHECK_EQ(open_descriptors().size(), descriptors);
            if (result == 0)
                break;
            CHECK_EQ(result, -FI_ENOMEM);
        }
    });
    CHECK_GT(refusals, 0);
    const Pair still_works;
}

} // namespace weft::test
