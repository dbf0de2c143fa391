// Decides how many subflows a peer's stream should have on each path, which is one of the peer's
// addresses. It does no I/O and reads no clock, and it outlives the peer's connections.
//
// It measures the throughput in epochs, and tries one change at a time: twice the subflows on a
// path, or half. It keeps more only if they add throughput, and fewer if they lose none. A change
// that it has taken back is tried again ever less often.
#pragma once

#include <span>
#include <vector>

#include "base/os/clock.h"
#include "base/os/ip_address.h"

namespace weft {

class PathManager {
public:
    using PathId = std::size_t;
    // Where the connection's first socket, the primary subflow, leads. It is counted there.
    static constexpr PathId home = 0;

    // Follows each new connection, whose address comes first.
    void on_connected(std::span<const SocketAddress> addresses, Duration round_trip);

    std::size_t path_count() const { return paths_.size(); }
    const SocketAddress& address(PathId path) const { return paths_[path].address; }
    Duration round_trip() const { return round_trip_; }
    // How many subflows should carry the stream, and how many should be open.
    unsigned used(PathId path) const { return is_resting_ ? 0 : paths_[path].used; }
    unsigned wanted(PathId path) const { return used(path) + paths_[path].spare; }

    // Follows a write. `is_short` if the subflows had no room for the rest. Returns whether used()
    // or wanted() may have changed.
    bool on_written(std::size_t size, bool is_short, Instant now);
    // Bytes that have been written are waiting for the network.
    void on_backlog() { epoch_.has_backlog = true; }
    // It wants no subflows for a stream that has gone quiet, and the same again when that resumes.
    void rest_if_idle(Instant now);

    void set_open(PathId path, unsigned count) { paths_[path].open = count; }
    // A subflow could not be opened.
    void on_unreachable(PathId path, Instant now);
    // One has stopped carrying data.
    void on_stalled(PathId path, Instant now);

private:
    // When to try something again.
    struct Retry {
        void put_off(Instant now, Duration least);

        Instant due{};
        unsigned failures = 0;
    };

    struct Path {
        SocketAddress address;
        unsigned used = 0;
        unsigned spare = 0; // open, or about to be, for a trial
        unsigned open = 0;
        bool has_helped = false;
        Retry growth{};
        Retry cut{};
        Retry outage{}; // after a stall
    };

    struct Epoch {
        Duration busy{};
        std::size_t bytes = 0;
        bool has_backlog = false;
    };

    struct Trial {
        PathId path;
        unsigned used_before;
    };

    bool is_epoch_over() const;
    void start_afresh();
    void conclude(double rate, Instant now);
    void ask_for_spares(Instant now);
    bool try_growing();
    void try_cutting(Instant now);
    void start_trial(PathId path, unsigned used);
    void take_back_trial();
    unsigned total(unsigned Path::*count) const;
    Duration epoch_length() const;

    std::vector<Path> paths_;
    Duration round_trip_{};
    bool is_resting_ = true;
    bool is_settling_ = false; // Queues are still filling or draining after a change.
    bool was_short_ = false;
    Instant last_write_;
    Instant last_busy_;
    std::size_t bytes_since_busy_ = 0;
    Epoch epoch_;
    double rate_ = 0; // in bytes a second, of the last epoch outside a trial
    std::optional<Trial> trial_;
};

} // namespace weft
