// The page in which an endpoint shows its counters to other processes. weft_stat(1) describes it.
//
// A process keeps its pages in sparse memfds, one page in each slot of `slot_size` bytes. Only
// those who may inspect the process can open the files, and they disappear with it.
//
// A slot is cleared and reused after its endpoint has closed. To prevent that, a reader first takes
// a read lock on the slot with fcntl(F_OFD_SETLK), and then checks that `version` is not 0. The
// lock never makes the process wait, and the page keeps its final counts for as long as it is held.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace weft::page {

inline constexpr const char* file_name = "weft-counters";
inline constexpr std::uint32_t current_version = 5;
inline constexpr std::array<char, 4> magic{'w', 'e', 'f', 't'};

inline constexpr std::size_t most_links = 8;
inline constexpr std::size_t most_counters = 32;
inline constexpr std::size_t most_rows = 4096;
inline constexpr std::size_t most_paths = 256;
inline constexpr std::size_t most_listed = 896;
inline constexpr std::size_t most_collectives = 32;
inline constexpr std::uint64_t no_address = ~std::uint64_t{0};

// It ends at its first zero, or else at its end.
template <std::size_t size>
struct Text {
    std::string_view view() const
    {
        const std::string_view all{letters.data(), size};
        return all.substr(0, all.find('\0'));
    }
    void assign(std::string_view text)
    {
        letters = {};
        text.copy(letters.data(), size);
    }

    std::array<char, size> letters;
};

struct Counters {
    std::uint64_t& operator[](auto index) { return values[static_cast<std::size_t>(index)]; }
    std::uint64_t operator[](auto index) const { return values[static_cast<std::size_t>(index)]; }

    std::array<std::uint64_t, most_counters> values;
};

// What people know a process by. A peer may claim whatever it likes.
struct Label {
    std::int64_t rank = -1; // negative if it is not known
    Text<64> host{};
};

struct Peer {
    std::uint64_t address; // in the endpoint's address vector
    Text<104> name;
    Label label;
};

// What has passed between the endpoint and one peer, on one link.
struct alignas(64) Row {
    enum class State : std::uint8_t { free, connected, disconnected };

    Counters counters;
    Peer peer;
    std::uint32_t context; // of a scalable peer
    std::uint8_t link;
    State state;
};

// One of the ways by which the endpoint sends to a peer, while it uses more than one socket.
struct Path {
    std::uint32_t row; // the peer's index in `rows`
    std::uint32_t subflow_count;
    std::uint64_t bytes_per_second;
    Text<64> from; // IP addresses
    Text<64> to;
};

// A receive that no message has matched, a message that no receive has, or a send that its peer has
// yet to take. A send shows no tag.
struct Waiting {
    enum Flag : std::uint64_t {
        is_message = 1,
        is_tagged = 2,
        is_collective = 4,
        is_from_anyone = 8,
        is_with_sender = 16, // whose send cannot complete
        is_send = 32,
    };

    std::uint64_t flags;
    std::uint64_t tag;
    std::uint64_t ignore;
    std::uint64_t size;
    Peer peer;
};

// The oldest collective that is in flight in a group, or the group's join.
struct Collective {
    static constexpr std::uint32_t join = 0xff;

    std::uint64_t group;     // the same at every member
    std::uint32_t operation; // a fi_collective_op, or `join`
    std::uint32_t member_count;
    std::int64_t key; // the comm_key if that has 4 bytes, as an MPI's has, or else -1
};

struct Header {
    std::array<char, 4> magic;
    std::uint32_t version; // 0 until the rest is there, and once the endpoint has closed
    std::uint32_t link_count;
    std::uint32_t counter_count;
    std::uint64_t endpoint_id;
    std::uint32_t context;
    std::uint32_t row_count; // Those beyond it have never been used.
    std::uint32_t path_count;
    // Odd while rows are changing owners, or paths are changing. A copy holds if this was even and
    // the same on both sides.
    std::uint32_t generation;
    // A reader changes the first, and the endpoint copies it to the second once it has filled
    // `queues`.
    std::uint32_t queues_asked;
    std::uint32_t queues_given;
    // 0 if nobody would answer. A listener has no queues, and a scalable endpoint leaves them to
    // its contexts, which have pages of their own.
    std::uint32_t has_queues;
    std::uint64_t serial; // Counts the pages that the process has opened, this one included.
    Label label;

    // A link's total is the sum of this and of the rows on that link.
    alignas(64) std::array<Counters, most_links> links;
    std::array<Text<24>, most_links> link_names;
    std::array<Text<24>, most_counters> counter_names;
};

struct Queues {
    // Two listings tell by these whether the application waits: how often it has polled, and peeked
    // in vain, and whether it sleeps on a queue or a counter.
    std::uint64_t polls;
    std::uint64_t missed_peeks;
    std::uint32_t is_asleep;
    std::uint32_t is_transferring; // Some operation will end with no help from an application.
    // The id of the peer at address 0, or 0. It tells which endpoints belong to one job.
    std::uint64_t first_peer;

    std::uint64_t receive_count;
    std::uint64_t message_count;
    std::uint64_t send_count;
    std::uint64_t collective_count;
    std::array<Collective, most_collectives> collectives;
    std::uint64_t listed_count;
    std::array<Waiting, most_listed> listed; // the oldest of each kind
};

struct Page {
    Header header;
    std::array<Row, most_rows> rows;
    std::array<Path, most_paths> paths;
    Queues queues;
};

// A multiple of 64 KiB, so that a slot can be mapped whatever the processor's page size.
inline constexpr std::size_t slot_size = (sizeof(Page) + 0xffff) & ~std::size_t{0xffff};
inline constexpr std::size_t most_slots = 256; // in one file

} // namespace weft::page
