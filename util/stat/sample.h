// What the endpoints of a host show at one moment.
#pragma once

#include "cli/units.h"

#include <weft/page.h>

#include <sys/types.h>

#include <optional>

namespace weft::stat {

// By name, so that a later provider's show too.
struct Counts {
    std::uint64_t operator[](std::string_view name) const;
    Counts& operator+=(const Counts& other);

    // Messages that have arrived and have no receive yet, and their bytes.
    [[nodiscard]] std::uint64_t backlog() const;
    [[nodiscard]] std::uint64_t backlog_bytes() const;

    std::vector<std::pair<std::string, std::uint64_t>> values;
};

struct Rates {
    double messages_sent, bytes_sent, messages_received, bytes_received, rma_bytes;
};

struct Traffic {
    std::string link;
    Counts counts;
    std::optional<Rates> rates{};
};

struct Process {
    pid_t pid;
    std::string command;
    std::optional<long> rank; // as a launcher has put it in the environment
    unsigned tag_bits = 64;   // at the low end of a tag, in which its MPI keeps the program's
};

struct PeerName {
    std::optional<std::uint64_t> address;
    std::string name;
    std::optional<Process> process{}; // if it is one of those that were read
};

// Its counts are from all links, and its link is the latest.
struct Peer : Traffic {
    PeerName who;
    std::uint32_t context;
    bool is_connected;
};

struct Waiting {
    [[nodiscard]] bool is(page::Waiting::Flag flag) const { return (flags & flag) != 0; }

    std::uint64_t flags, tag, ignore, size;
    std::optional<PeerName> peer; // Empty for any.
};

struct Queues {
    std::uint64_t receive_count = 0;
    std::uint64_t message_count = 0;
    std::vector<Waiting> receives{};
    std::vector<Waiting> messages{};
};

struct Endpoint {
    [[nodiscard]] Counts total() const;

    Process process;
    std::uint64_t serial; // of its page, among those of the process
    Clock::time_point read_at;
    std::string id;
    std::uint32_t context;
    bool has_queues;
    std::vector<Traffic> links{}; // that it has used
    std::vector<Peer> peers{};
    std::optional<Queues> queues{}; // Empty unless it was asked, and has answered.
};

using Sample = std::vector<Endpoint>;

// A scalable endpoint counts its strangers apart. This adds them to its first context.
void join_contexts(Sample& sample);
void add_rates(Sample& sample, const Sample& earlier);

} // namespace weft::stat
