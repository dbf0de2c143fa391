// The sockets that this side adds to a connection, to send its stream on. It opens and closes them
// as the PathManager says.
#pragma once

#include <list>

#include "link/tcp/subflow.h"

namespace weft::tcp {

class StripedOutput : NonMovable {
public:
    using PathId = PathManager::PathId;

    StripedOutput(Subflow& primary, PathManager& paths, const LinkUser& user,
                  const Subflow::Watcher& watcher)
        : primary_(primary), paths_(paths), user_(user), watcher_(watcher)
    {}

    // Otherwise the primary has the stream to itself.
    bool has_map() const { return map_.has_value(); }
    // Returns whether the primary can be written to directly.
    bool try_make_plain() { return !map_ || (error_ == 0 && map_->writer.try_make_plain()); }
    // Whether it has no socket, and wants none.
    bool is_at_rest() const;

    // The first that any of its sockets has met, or 0. It then takes no more.
    int error() const { return error_; }

    // These two need a map.
    std::size_t write(BufferView bytes, const Outbox& outbox);
    StreamPosition transmitted() { return map_->writer.transmitted(); }
    // Follows each poll of the connection.
    void on_poll()
    {
        if (map_ && map_->writer.has_queues())
            map_->writer.observe(Clock::now());
    }
    // Whether the peer's host has all that went beside the primary.
    bool is_delivered() const;

    // Follows a change in the PathManager: takes subflows into use, or out of it. Returns whether
    // more have to be opened.
    bool apply_plan();
    // The same, and also opens and closes them. Only for the progress thread.
    void review(Instant now);
    // The path of a subflow that has stalled, if any has.
    std::optional<PathId> find_stall();

    // Watches the sockets whose room a short write waits for, or none. Returns whether the primary
    // is one, which is left to the caller.
    bool watch(bool is_on);
    void reset_at_close() const;
    // Publishes what each path has carried since the last call.
    void show_paths(Instant now);

private:
    struct Map {
        Map(Fd socket, StripedOutput& output, StreamPosition position);

        ExtraSubflow socket;
        StripeWriter writer;
    };

    struct Lane {
        Lane(SubflowId number, PathId to) : id(number), path(to) {}

        SubflowId id;
        PathId path;
        bool is_in_use = false;
        std::optional<ExtraSubflow> socket;
    };

    struct Opening {
        PathId path;
        JoinTicket ticket;
        Instant deadline;
        std::unique_ptr<Join> join{};
        std::unique_ptr<SocketQuota> quota = std::make_unique<SocketQuota>();
    };

    Sink& sink() const { return watcher_.connection.link().sink(); }
    Peer& peer() const { return watcher_.connection.peer(); }
    unsigned extras_wanted(PathId path) const;
    bool wants_extras() const;
    unsigned extras_open(PathId path) const;
    unsigned extras_begun(PathId path) const; // open, or opening
    void open_wanted(Instant now);
    void start_join(PathId path, JoinTicket ticket, Instant now);
    void on_joined(std::list<Opening>::iterator opening, Fd socket);
    void give_up(PathId path, JoinTicket::Use use, std::string_view cause);
    void close_unwanted();
    void take_receipt();
    void note_error(int error) { error_ = error_ == 0 ? error : error_; }

    Subflow& primary_;
    PathManager& paths_;
    const LinkUser& user_;
    Subflow::Watcher watcher_;
    std::optional<Map> map_;
    std::list<Lane> lanes_; // oldest first
    std::list<Opening> openings_;
    std::uint32_t last_id_ = 0;
    int error_ = 0;
    Instant shown_at_ = Clock::now();
};

} // namespace weft::tcp
