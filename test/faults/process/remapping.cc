// Buffers that are unmapped, and mapped again at the same address.
#include "support/pair.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>

#include <algorithm>

namespace weft::test {

namespace {

constexpr std::size_t largest = 4 * MiB;

// Runs the body with each size, several times, on new pages at one address.
void for_each_mapping(
    const std::function<void(std::span<std::uint8_t> buffer, std::uint64_t seed)>& body)
{
    // The buffer's neighbours stay, so that nothing larger than a buffer can take its place.
    void* const area = mmap(nullptr, 3 * largest, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK_NE(area, MAP_FAILED);
    std::uint8_t* const address = static_cast<std::uint8_t*>(area) + largest;

    std::uint64_t seed = 0;
    for (const std::size_t size : {inject_sized, eager_sized, rendezvous_sized(), largest}) {
        for (int round = 0; round < 4; ++round) {
            const Note note{"size", size};
            CHECK_EQ(munmap(address, size), 0);
            CHECK_EQ(mmap(address, size, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0),
                     address);
            body({address, size}, ++seed);
        }
    }
    munmap(area, 3 * largest);
}

} // namespace

TEST_ON_EACH_LINK(a_buffer_that_is_mapped_again_sends_and_receives_its_new_bytes)
{
    Process sender{[](const Channel& parent) {
        Endpoint endpoint;
        const fi_addr_t peer = connect(endpoint, parent);
        for_each_mapping([&](std::span<std::uint8_t> buffer, std::uint64_t seed) {
            std::ranges::copy(pattern(buffer.size(), seed), buffer.begin());
            Op& send = endpoint.outgoing(0);
            post([&] {
                return fi_tsend(endpoint.ep(), buffer.data(), buffer.size(), nullptr, peer, 0,
                                &send);
            });
            succeeds(send);
        });
    }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, sender);
    for_each_mapping([&](std::span<std::uint8_t> buffer, std::uint64_t seed) {
        Op& receive = endpoint.incoming(0);
        CHECK_EQ(
            fi_trecv(endpoint.ep(), buffer.data(), buffer.size(), nullptr, peer, 0, 0, &receive),
            0);
        CHECK_EQ(succeeds(receive).len, buffer.size());
        check_pattern(buffer, seed);
    });
    sender.join();
}

} // namespace weft::test
