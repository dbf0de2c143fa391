// What the cases of the verbs link share: a connected pair, buffers, and limits on locked memory.
#pragma once

#include "support/usage.h"
#include "support/window.h"

#include <sys/mman.h>

namespace weft::test {

using Buffer = std::span<std::uint8_t>;

inline constexpr std::size_t page_size = 4 * KiB;
inline constexpr std::size_t zero_copy_sized =
    288 * KiB; // Registered even where it cannot be cached.
inline constexpr Options with_rma{.caps = one_sided_caps};

// For the rest of the case. Skips it where there is no adapter.
void use_verbs(const char* links = "verbs,tcp");

std::uint64_t on_verbs(const Endpoint& endpoint, Counter which);
void check_stayed_on_verbs(const Endpoint& endpoint);

// By how much the body makes a counter of the verbs link grow.
std::uint64_t growth_of(const Endpoint& endpoint, Counter which, const std::function<void()>& body);

// How many lines weft has printed, each of which must announce a move to TCP.
std::size_t moves_to_tcp_in(const std::string& said);

// Returns once reads of the place need no CPU at its owner.
void await_direct_access(Endpoint& initiator, Place place, Where where = {});

// Returns once the transfer into a blank buffer has begun.
void await_first_bytes(ByteView buffer, Where where = {});

void fill(Buffer buffer, std::uint64_t seed);

// Two endpoints of this process, connected on verbs. Only a touches the buffers that are passed.
struct VerbsPair : Pair {
    explicit VerbsPair(const Options& options = with_rma);

    // Each passes one message with a new pattern, and checks it.
    void send_from(Buffer buffer);
    void receive_into(Buffer buffer);

    void send_as_it_is(ByteView buffer);

    // Returns once large transfers use every rail that they ever will.
    void await_all_rails();

private:
    Buffer buffer_of_b(std::size_t size);
    void pass(Endpoint& sender, ByteView from, Endpoint& receiver, Buffer to);

    Op& storage_ = b.incoming(0); // One for all messages, so that b pins little.
    std::uint64_t seed_ = 0;
};

// New memory whose neighbours stay reserved, so that nothing larger can take its address.
class Pages {
public:
    explicit Pages(std::size_t size);
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages();

    const Buffer bytes;
};

void map_over(Buffer buffer, int flags = MAP_PRIVATE | MAP_ANONYMOUS, int file = -1);
void unmap_and_map_again(Buffer buffer);

// The descriptors of weft's TCP connections, once only this many are left of those that raced.
std::vector<int> await_tcp_connections(std::size_t count);

std::int64_t pinned_bytes();

// Sets `ulimit -l` for good, and gives up root, to whom it does not apply.
void limit_locked_memory(std::size_t bytes);

} // namespace weft::test
