// Where writes may pass each other on their way to memory, or complete before they are there.
#include "recorded.h"
#include "support/adapters.h"

#include <algorithm>

namespace weft::test {
namespace {

// Returns how many writes there are. One may take several requests, each going on from the last.
std::size_t check_a_read_follows_each_write(const std::vector<shim::Request>& requests)
{
    std::size_t writes = 0;
    std::map<std::size_t, std::uint64_t> unflushed_ends; // By queue pair.
    for (const shim::Request& request : requests) {
        const auto unflushed = unflushed_ends.extract(request.queue_pair);
        if (request.opcode != IBV_WR_RDMA_WRITE) {
            CHECK(!unflushed || request.opcode == IBV_WR_RDMA_READ);
            continue;
        }
        if (unflushed)
            CHECK_EQ(request.remote_address, unflushed.mapped());
        else
            ++writes;
        unflushed_ends[request.queue_pair] = request.remote_address + request.size;
    }
    CHECK(unflushed_ends.empty());
    return writes;
}

} // namespace

TEST(all_memory_that_peers_cannot_write_asks_for_relaxed_ordering)
{
    const RecordedRail rail;
    const Pages writable{page_size};
    const Pages readable{page_size};
    const Pages message{zero_copy_sized};
    VerbsPair pair;
    const auto for_writes = region_around(pair.b, writable.bytes, remote_rights);
    const auto for_reads = region_around(pair.b, readable.bytes, FI_REMOTE_READ);
    for (fid_mr* region : {for_writes.get(), for_reads.get()})
        await_direct_access(pair.a, {B, 0, fi_mr_key(region)});
    pair.send_from(message.bytes);
    pair.receive_into(message.bytes);

    const auto is_relaxed = [](const shim::Registration& one) {
        return (one.access & IBV_ACCESS_RELAXED_ORDERING) != 0;
    };
    for (const Pages* pages : {&writable, &readable, &message}) {
        const std::vector<shim::Registration> found = registrations_of(pages->bytes);
        CHECK_GT(found.size(), 0);
        for (const shim::Registration& one : found)
            CHECK_EQ(is_relaxed(one), pages != &writable);
    }
    // Of weft's own memory, only the control words that peers reach are strict.
    for (const shim::Registration& one : shim::record().registrations) {
        const Note note{"size", one.size};
        CHECK(is_relaxed(one) ||
              ((one.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)) &&
               one.size <= page_size));
    }
}

TEST(with_only_relaxed_ordering_a_read_follows_each_direct_write)
{
    const RecordedRail rail{"relaxed-only"};
    WarmPair pair;
    const Window window{pair.b, B, lent_sized};
    await_direct_access(pair.a, window.at());
    const auto alone = requests_during([&] { succeeds(write(pair.a, window.at(), 8)); });
    CHECK_EQ(check_a_read_follows_each_write(alone), 1);

    // Each is shorter than the one before it, and so leaves a part of that to be seen.
    std::vector<const Op*> writes;
    const auto in_a_burst = requests_during([&] {
        for (std::size_t size = lent_sized; size >= 8; size /= 2)
            writes.push_back(&write(pair.a, window.at(), size));
        for (const Op* op : writes)
            succeeds(*op);
    });
    CHECK_EQ(check_a_read_follows_each_write(in_a_burst), writes.size());
    Bytes expected(lent_sized);
    for (const Op* op : writes)
        std::ranges::copy(op->buffer, expected.begin());
    check_same(window.bytes(), expected);
}

// What follows the write goes by the first stripe's adapter, and so could pass the other's data.
TEST(a_read_follows_each_stripe_of_a_direct_write_but_the_first)
{
    const SoftDevices devices{"net0,net1"};
    shim::pretend("record");
    WarmPair pair;
    pair.await_all_rails();
    const Window window{pair.b, B, zero_copy_sized};
    await_direct_access(pair.a, window.at());
    auto requests = requests_during([&] {
        shim::hold_next_read();
        const Op& written = write(pair.a, window.at(), zero_copy_sized);
        wait_until([&] { return shim::is_holding_a_read() || written.done(); });
        check_pending(written);
        shim::release_held_read();
        succeeds(written);
        check_same(window.bytes(), written.buffer);
    });

    std::erase_if(requests, [](const shim::Request& request) {
        return request.opcode != IBV_WR_RDMA_WRITE && request.opcode != IBV_WR_RDMA_READ;
    });
    CHECK_EQ(number_of(IBV_WR_RDMA_WRITE, requests), SoftDevices::count);
    CHECK_EQ(number_of(IBV_WR_RDMA_READ, requests), SoftDevices::count - 1);
    const auto first_stripe = std::ranges::min_element(requests, {}, [](const shim::Request& one) {
        return one.opcode == IBV_WR_RDMA_WRITE ? one.remote_address : UINT64_MAX;
    });
    requests.erase(first_stripe);
    CHECK_EQ(check_a_read_follows_each_write(requests), SoftDevices::count - 1);
}

// There a write completes once it has been sent.
TEST(on_iwarp_reads_are_direct_and_writes_are_not)
{
    if (!adapters_are_iwarp())
        not_applicable("runs only on iWARP");
    shim::pretend("record");
    use_verbs();
    VerbsPair pair;
    const Window window{pair.b, B, lent_sized};
    await_direct_access(pair.a, window.at());
    for (const std::size_t size : {std::size_t{8}, lent_sized}) {
        const Note note{"size", size};
        const auto put = [&] { succeeds(write(pair.a, window.at(), size, {.seed = size})); };
        const auto get = [&] {
            const Op& fetched = read(pair.a, window.at(), size);
            succeeds(fetched);
            check_pattern(fetched.buffer, size);
        };
        CHECK_EQ(growth_of(pair.a, Counter::direct_accesses, put), 0);
        await_direct_access(pair.a, window.at());
        CHECK_EQ(growth_of(pair.a, Counter::direct_accesses, get), 1);
    }
    CHECK_EQ(number_of(IBV_WR_RDMA_WRITE, shim::record().requests), 0);
    check_stayed_on_verbs(pair.a);
}

// Siw completes a send ahead of the reads before it. Here the reader's sends are its answers.
TEST(on_iwarp_gets_have_their_bytes_although_later_sends_complete_first)
{
    if (!adapters_are_iwarp())
        not_applicable("runs only on iWARP");
    use_verbs();
    constexpr std::size_t longest = 200 * KiB; // Not striped, so others can queue behind it.
    constexpr std::array<std::size_t, 4> sizes{longest, 8, 20'001, 5'000};
    constexpr std::size_t gets = 16;
    constexpr std::size_t stride = 1'001;
    VerbsPair pair;
    const Window window{pair.b, B, longest + gets * stride};
    await_direct_access(pair.a, window.at());
    // No access to a region of two pieces is direct.
    Bytes asked_for = pattern(3'000, 1);
    const auto region = open_region(pair.a.domain(), std::array{iovec{asked_for.data(), 1'000},
                                                                iovec{&asked_for[1'000], 2'000}});
    const Place served{A, 0, fi_mr_key(region.get())};
    const std::uint64_t rounds = soaking() ? 200 : 8;
    const std::uint64_t direct_before = on_verbs(pair.a, Counter::direct_accesses);
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const Note note{"round", round};
        window.fill(round);
        std::vector<Op*> fetched;
        std::vector<Op*> answers;
        for (std::size_t i = 0; i < gets; ++i) {
            fetched.push_back(&pair.a.incoming(sizes[i % sizes.size()]));
            answers.push_back(&pair.b.incoming(asked_for.size()));
        }
        for (std::size_t i = 0; i < gets; ++i) {
            start_read(pair.b, *answers[i], served);
            start_read(pair.a, *fetched[i], window.at(i * stride));
        }
        for (std::size_t i = 0; i < gets; ++i) {
            succeeds(*fetched[i]);
            check_same(fetched[i]->buffer, window.bytes().subspan(i * stride, fetched[i]->size()));
        }
        for (const Op* answer : answers) {
            succeeds(*answer);
            check_same(answer->buffer, asked_for);
        }
        pair.a.forget_done();
        pair.b.forget_done();
    }
    CHECK_EQ(on_verbs(pair.a, Counter::direct_accesses) - direct_before, rounds * gets);
    CHECK_EQ(on_verbs(pair.a, Counter::reconnects), 0);
    check_stayed_on_verbs(pair.a);
}

} // namespace weft::test
