// The TCP link of one endpoint: a connection to each peer, and polling them.
//
// A few connections that are in use are "hot": they are read directly, and kept out of the epoll
// set, which would cost a system call for each message and a callback for each packet.
#pragma once

#include <memory>
#include <vector>

#include "base/list.h"
#include "base/os/clock.h"
#include "base/os/poller.h"
#include "link/tcp/keepalive.h"
#include "wire/link_traits.h"
#include "wire/sink.h"

namespace weft::tcp {

inline constexpr LinkTraits traits{
    .is_lossless = false, .copy_max = 32_KiB, .eager_max = 256_KiB, .chunk_size = 1_MiB};

class Link;

class Connection : public ListHook<> {
public:
    Connection(Link& link, Peer& peer, Fd socket, Duration timeout);
    ~Connection();
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;

    // Returns how much the kernel took. An error is left for reading to find, after whatever the
    // peer sent before it.
    std::size_t write(BufferView bytes);

    // Whether `size` bytes that have just been queued should wait for company. `unsent` includes
    // them.
    bool should_batch(std::size_t size, std::size_t unsent, bool more_is_coming);

    // After a short write: makes the link's descriptor readable once there is room.
    void await_room();

    // Ends the outgoing stream.
    void finish();
    // Whether the peer's kernel has all that was written.
    bool is_delivered() const;
    // How much of that this side's kernel has yet to put on the wire.
    std::size_t untransmitted() const;
    // Makes closing drop what is still queued, and reset the connection.
    void abort() const;

    bool is_local() const { return is_local_; }
    Instant last_heard() const { return keepalive_.last_heard(); }
    // Whether it has ended for a fault that a new connection would meet too, such as a bad buffer.
    bool is_beyond_repair() const { return error_ == EFAULT; }

private:
    friend class Link;

    // Returns how many bytes came, which is 0 with `end_` set if no more ever will.
    std::size_t read(std::span<const iovec> into);
    void watch_for_room(bool watches);

    Fd socket_;
    Peer& peer_;
    Link& link_;
    bool is_hot_ = false;
    bool is_local_;
    bool is_finished_ = false;
    unsigned idle_polls_ = 0;
    unsigned burst_length_ = 0;
    std::uint64_t burst_poll_ = 0;
    Instant last_write_;
    bool has_batched_ = false; // more than one send of this burst
    bool awaits_room_ = false;
    int error_ = 0;
    Keepalive keepalive_;
    std::string end_;
};

class Link {
public:
    std::size_t connection_count() const { return connection_count_; }
    std::size_t local_connection_count() const { return local_connection_count_; }

    // Returns whether anything came. Connections must not be made or destroyed meanwhile.
    // With `shares_time`, another link is waiting its turn, and quiet peers are asked less often.
    [[gnu::noinline]] bool poll(StreamSink auto& sink, bool shares_time)
    {
        ++polls_;
        bool has_received = false;
        for (std::size_t i = hot_.size(); i-- > 0;) {
            Connection& connection = *hot_[i];
            if (receive(connection, sink)) {
                connection.idle_polls_ = 0;
                has_received = true;
            } else if (++connection.idle_polls_ == polls_to_cool) {
                try_cool(connection);
            }
        }
        if (hot_.size() < connection_count_ && cold_are_due(shares_time)) {
            for (Connection* connection : cold_.ready()) {
                has_received |= receive(*connection, sink);
                warm(*connection);
                looks_in_vain_ = 0;
            }
        }
        return has_received;
    }

    // Takes in what has arrived on a connection that is about to be dropped.
    void drain(Connection& connection, StreamSink auto& sink)
    {
        for (unsigned turn = 0; turn < turns_to_drain && receive(connection, sink); ++turn) {
        }
    }

    // Calls `visit` with the peer of each connection that has been silent for too long.
    void for_each_suspect(Instant now, auto visit)
    {
        connections_.for_each([&](Connection& connection) {
            if (connection.keepalive_.is_suspect(now))
                visit(connection.peer_);
        });
    }

    // While this is on, no connection is hot, and so input makes `fd` readable.
    void set_may_block(bool may_block);
    int fd() const { return cold_.fd(); }

private:
    friend class Connection;

    static constexpr std::size_t most_hot = 3;
    static constexpr unsigned polls_to_cool = 4096;
    static constexpr std::size_t staging_size = 64_KiB;
    // Behind a long body comes a header and, as likely as not, another long body.
    static constexpr std::size_t lookahead = 512;
    static constexpr unsigned reads_per_turn = 8;
    static constexpr unsigned turns_to_drain = 256;

    bool receive(Connection& connection, StreamSink auto& sink)
    {
        Peer& peer = connection.peer_;
        for (unsigned reads = 0; reads < reads_per_turn; ++reads) {
            std::array<iovec, iov_limit + 1> into;
            const BufferView landing = sink.landing(peer, std::span{into}.first<iov_limit>());
            const std::size_t staged = landing.size > staging_size / 4 ? lookahead : staging_size;
            into[landing.pieces.size()] = {staging_.get(), staged};

            const std::size_t size = connection.read({into.data(), landing.pieces.size() + 1});
            if (size == 0) {
                if (!connection.end_.empty())
                    sink.on_disconnected(peer, connection.end_);
                return reads > 0;
            }
            if (landing.size > 0)
                sink.on_landed(peer, std::min(size, landing.size));
            if (size > landing.size)
                sink.on_bytes(peer, Bytes{staging_.get(), size - landing.size});
            if (size < landing.size + staged)
                break;
        }
        return true;
    }

    bool cold_are_due(bool shares_time);
    void warm(Connection& connection);
    void cool(Connection& connection);
    void try_cool(Connection& connection);

    std::size_t connection_count_ = 0;
    std::size_t local_connection_count_ = 0;
    List<Connection> connections_;
    bool may_block_ = false;
    std::vector<Connection*> hot_;
    std::uint64_t polls_ = 0;
    Instant cold_polled_at_;
    unsigned looks_in_vain_ = 0; // at the cold ones, in a row
    Poller<Connection> cold_;
    std::unique_ptr<std::byte[]> staging_ =
        std::make_unique_for_overwrite<std::byte[]>(staging_size);
};

} // namespace weft::tcp
