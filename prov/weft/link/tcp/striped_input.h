// The sockets that a peer has added to a connection, to send its stream on.
#pragma once

#include <map>

#include "link/tcp/subflow.h"
#include "wire/stripe_reader.h"

namespace weft::tcp {

class StripedInput : NonMovable {
public:
    struct Source {
        Subflow* subflow = nullptr; // null while the map has to say more
        std::size_t most = 0;
    };

    // The primary has brought the stream up to `position`.
    StripedInput(Subflow& primary, Fd map, StreamPosition position, const LinkUser& user,
                 const Subflow::Watcher& watcher);

    // Takes the socket, unless the peer has too many or has used the number.
    bool try_add(SubflowId id, Fd& socket);

    // Throws if the map makes no sense.
    Source next();
    // Follows a read from that source.
    void on_read(const Source& source, Subflow::Received received);
    // For when the source had nothing. Returns whether next() may now give another.
    bool read_map();

    // The rest of the stream will not come.
    bool has_broken() const { return !cause_.empty(); }
    const std::string& cause() const { return cause_; }
    // The peer has ceased to stripe, and the primary has all that follows.
    bool is_over() const { return is_over_; }

    // Watches the socket that the next bytes will come on, or none. Returns whether that may be the
    // primary, which is left to the caller.
    bool watch(bool is_on);
    // Closes the subflows that the peer has closed, and that have been read.
    void close_ended();
    void reset_at_close() const;

private:
    Subflow& primary_;
    const LinkUser& user_;
    Subflow::Watcher watcher_;
    ExtraSubflow map_;
    std::map<SubflowId, ExtraSubflow> subflows_;
    StripeReader reader_;
    std::optional<StripeReader::Source> source_{{SubflowId::primary, SIZE_MAX}};
    // It has ended while the stream was plain. A stripe that the peer sent before that may be on a
    // slower path, so the map has the last word.
    bool has_lost_primary_ = false;
    bool is_over_ = false;
    std::string cause_;
};

} // namespace weft::tcp
