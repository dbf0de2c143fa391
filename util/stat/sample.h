// What the endpoints of a host, or of several, show at one moment.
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

// It decides what the bits of a tag mean. With `pml`, Open MPI runs on weft's own component.
enum class Mpi : std::uint8_t { none, unknown, open_mpi, open_mpi_pml, mpich, intel };
inline constexpr std::array mpi_names{"none",  "unknown", "openmpi", "openmpi-pml-weft",
                                      "mpich", "intel"};

struct Process {
    pid_t pid;
    std::string command;
    std::string host{};
    // These are as a launcher has put them in the environment.
    std::optional<long> rank{};
    std::optional<long> job_size{};
    std::string job{}; // Not every launcher names it.
    Mpi mpi = Mpi::none;
};

struct PeerName {
    // Of its endpoint. Empty if it is known only by host and port.
    [[nodiscard]] std::string_view id() const;

    std::optional<std::uint64_t> address;
    std::string name;
    std::optional<long> rank{};
    std::string host{};
    std::optional<pid_t> pid{};
    // These two are set by recognize_peers().
    bool is_remote = false;
    std::optional<std::size_t> endpoint{}; // in the sample
};

// One way by which an endpoint sends to a peer.
struct Path {
    std::string from, to;
    std::uint32_t subflow_count;
    std::uint64_t bytes_per_second;
};

// Its counts are from all links, and its link is the latest.
struct Peer : Traffic {
    PeerName who;
    std::uint32_t context;
    bool is_connected;
    std::vector<Path> paths{}; // while it has more than one socket
};

struct Waiting {
    [[nodiscard]] bool is(page::Waiting::Flag flag) const { return (flags & flag) != 0; }

    std::uint64_t flags, tag, ignore, size;
    std::optional<PeerName> peer; // Empty for any.
};

// In the order of fi_collective_op, and then the join.
inline constexpr std::array collective_names{
    "barrier",        "broadcast", "alltoall", "allreduce", "allgather",
    "reduce_scatter", "reduce",    "scatter",  "gather",    "join"};

// One of weft's own, in flight.
struct Collective {
    std::string operation;
    std::uint64_t group;
    std::uint64_t member_count;
    std::optional<std::uint64_t> key;
};

// What the application did with an endpoint between two listings. A process that has several does
// the last of these that any of them shows.
enum class Activity : std::uint8_t { away, waiting, probing, moving };
inline constexpr std::array activity_names{"away", "waiting", "probing", "moving"};

struct Queues {
    Activity activity = Activity::away;
    std::string first_peer{}; // the id of the one at address 0, if there is one
    // The lists hold only the oldest.
    std::uint64_t receive_count = 0;
    std::uint64_t message_count = 0;
    std::uint64_t send_count = 0;
    std::vector<Waiting> receives{};
    std::vector<Waiting> messages{};
    std::vector<Waiting> sends{};
    std::vector<Collective> collectives{};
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

// By command and rank. It must come before recognize_peers().
void sort_endpoints(Sample& sample);
// Tells each peer's name what the sample knows of that peer.
void recognize_peers(Sample& sample);
// A scalable endpoint counts its strangers apart. This adds them to its first context.
void join_contexts(Sample& sample);
void add_rates(Sample& sample, const Sample& earlier);

} // namespace weft::stat
