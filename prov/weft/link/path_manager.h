// Decides how many subflows a peer's stream should have on each path, which is one of the peer's
// addresses. It does no I/O and reads no clock, and it outlives the peer's connections.
//
// It measures in epochs how fast the peer takes the stream, and tries one change at a time: twice
// the subflows on a path, or half. It keeps more only if they add throughput, and fewer if they
// lose none. A change that it has taken back is tried again ever less often.
#pragma once

#include <span>
#include <vector>

#include "base/os/clock.h"
#include "base/os/ip_address.h"
#include "wire/frame.h"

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
    double latest_rate() const { return latest_rate_; }
    // How many subflows should carry the stream, and how many should be open.
    unsigned used(PathId path) const { return is_resting_ ? 0 : paths_[path].used; }
    unsigned wanted(PathId path) const { return used(path) + paths_[path].spare; }

    // Follows a write, with the outbox's positions. Returns whether used() or wanted() may have
    // changed.
    bool on_written(StreamPosition sent, StreamPosition released, Instant now);
    // Some bytes are waiting for the network. It comes after on_written().
    void on_backlog() { has_backlog_ = true; }
    // It wants no subflows for a stream that has gone quiet, and the same again when that resumes.
    void rest_if_idle(Instant now);

    void set_open(PathId path, unsigned count) { paths_[path].open = count; }
    // A subflow could not be opened.
    void on_unreachable(PathId path, Instant now);
    // One has stopped carrying data, and the connection is about to be replaced.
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
        double rate() const; // in bytes a second
        void add(const Epoch& later);

        Duration busy{};
        std::size_t bytes = 0;
        unsigned count = 1; // if it is a sum
        Duration backlogged{};
    };

    struct Trial {
        PathId path;
        unsigned used_before;
        double rate_before;
        Duration warm_up;      // that is left
        Epoch sum{.count = 0}; // of its epochs since
    };

    Duration busy_part_of(Duration gap) const;
    bool is_epoch_over() const;
    void settle();
    void start_afresh();
    void end_epoch(const Epoch& epoch, Instant now);
    void judge_trial(const Epoch& epoch, Instant now);
    Retry late_cut(Instant now) const;
    void keep_trial(bool is_clear, Instant now);
    void ask_for_spares(Instant now);
    bool try_growing();
    void try_cutting(Instant now);
    void start_trial(PathId path, unsigned used);
    void take_back_trial();
    unsigned total(unsigned Path::*count) const;
    unsigned room() const; // for more subflows in use
    Duration epoch_length() const;

    std::vector<Path> paths_;
    Duration round_trip_{};
    bool is_resting_ = true;
    bool has_backlog_ = false; // since the last write
    StreamPosition sent_ = 0;  // at the last write
    StreamPosition released_ = 0;
    // After a change, nothing counts until the peer has all that was sent before it.
    std::optional<StreamPosition> settles_at_;
    Instant last_write_;
    Instant last_busy_;
    std::size_t bytes_since_busy_ = 0;
    Epoch epoch_;
    Epoch recent_{.count = 0}; // the sum of the last few with the present subflows
    bool is_ramping_ = true;   // No trial has been a close call yet.
    double latest_rate_ = 0;
    std::optional<Trial> trial_;
};

} // namespace weft
