// The verbs link of one endpoint, as the rest of weft sees it. This names nothing of rdma-core, so
// that a build without it differs only in this folder.
//
// A connection is one queue pair on each pair of rails. The stream goes over the first, as packets.
// A long run of user memory is not sent but lent, and the receiver reads it over all of them.
//
// A loan is part of the stream, so replay needs to know nothing of it. When the memory of a reply
// is taken back, its key dies, and a peer that still needs it resumes on a new connection.
//
// Soft-RoCE forgives much that hardware does not, so no test would notice a break of these rules.
// Hardware:
// - frees a send queue's entry only when a later one is signalled. So each queue pair counts its
//   requests, and signals at least every quarter of the queue.
// - makes an entry for every request when a queue pair fails. So all requests on a rail, signalled
//   or not, are bounded by its completion queue.
// - has no attribute for its inline size. So the link asks for less until a queue pair is made, and
//   takes what it got.
// - lets a write pass a read, and keeps no order between queue pairs. So a direct write is held
//   behind reads, and a striped access runs alone.
// - acknowledges a write before it is in memory. So a read that follows completes it.
// - limits the reads under way. So the two sides agree on the lower of their devices' limits.
// - pauses 655 ms for a receiver that is not ready, by librdmacm's default. So the link sets
//   0.64 ms, retries for ever, and never holds a receive buffer while it waits.
// - loses the receive buffers of a queue pair that is destroyed at work. So the link moves it to
//   the error state, awaits its last receive, collects, and only then destroys it. Memory is given
//   back after that.
// - needs a LID, a P_Key and a path record on InfiniBand, and a GID index on RoCE. So the whole
//   path comes from rdma_init_qp_attr.
// - may map a registration by pages of up to 2 GiB, chosen from its real address (mlx4), or know it
//   by that address alone (pvrdma). So the address that peers are given keeps those bits, or all.
// - takes a length of 0 for 2 GiB. So an empty packet is posted with no scatter entry.
#pragma once

#include <memory>

#include "base/counters.h"
#include "link/socket.h"
#include "link/verbs/adapter.h"
#include "mem/extent.h"
#include "wire/direct_path.h"
#include "wire/link_traits.h"
#include "wire/rails.h"
#include "wire/sink.h"

namespace weft::verbs {

inline constexpr LinkTraits traits{
    .is_lossless = false, .copy_max = 32_KiB, .eager_max = 256_KiB, .chunk_size = 4_MiB};

// A StreamSink, and the rest of what this link has to tell.
class Sink {
public:
    virtual void on_bytes(Peer& peer, Bytes bytes) = 0;
    virtual BufferView landing(Peer& peer, std::span<iovec, iov_limit> storage) = 0;
    virtual void on_landed(Peer& peer, std::size_t size) = 0;
    virtual void on_disconnected(Peer& peer, std::string_view cause) = 0;

    // Connection::is_delivered() holds, perhaps only since this poll.
    virtual void on_delivered(Peer& peer) = 0;

    // As Target has them.
    virtual bool is_written_by(const Peer& peer) const = 0;
    virtual void on_landing_broken(Peer& peer) = 0;
    virtual bool is_replying_from(const Peer& peer, Extent memory) const = 0;

    virtual void on_direct_access_done(Peer& peer) = 0;
    virtual void on_direct_accesses_returned(Peer& peer) = 0;
    // The peer has broken the link's protocol, or memory has run out.
    virtual void on_exception(Peer& peer, const std::exception& error) = 0;

protected:
    ~Sink() = default;
};

class Connection : public DirectPath {
public:
    virtual ~Connection() = default;

    // ---- During the handshake.

    // On the side that has called: whether there is no point in waiting for more rails.
    virtual bool is_settled(Instant now) = 0;
    // There too: whether some call has had no answer, which may only mean that the peer is slow.
    virtual bool has_gone_unanswered() const = 0;
    // On the other side: whether any call has arrived.
    virtual bool has_been_called() = 0;
    // Those of the dialler's rails that are connected.
    virtual Rails rails() const = 0;
    // Keeps these of them, or throws if one is not connected.
    virtual void start(Peer& peer, const Rails& rails) = 0;

    // ---- From then on.

    // Returns how much it took. Long pieces must stay as they are until the peer has acknowledged
    // them. With `is_awaited`, the adapter is asked to report when these bytes have arrived.
    virtual std::size_t write(BufferView bytes, bool is_awaited) = 0;
    // Whether the peer's adapter has all that has been written. Unless the last write was awaited,
    // this may stay false.
    virtual bool is_delivered() const = 0;
    // Afterwards, and until the next poll, the adapter writes to no buffer of a receive.
    virtual void await_landing() = 0;
    // Ends the connection, and hands over what has arrived.
    virtual void drain() = 0;

    // What has gone wrong with an adapter or the network, if anything has. A connection also ends
    // when memory that it uses is taken away, but then the next one will work.
    virtual const std::string& fault() const = 0;
};

class Link {
public:
    struct Options {
        Duration call_time; // for a queue pair to connect
        Duration patience;  // with one that has, and gets no acknowledgement
        std::uint8_t dscp;
    };

    // Throws if no adapter can be used. Rare events are handled when `control` is served.
    static std::unique_ptr<Link> open(std::span<const Adapter> adapters, const Options& options,
                                      Sink& sink, Poller<WatchedSocket>& control,
                                      LinkCounters& counters);
    virtual ~Link() = default;

    // The dialler of a handshake lists its rails and expects calls. The answerer makes them.
    virtual Rails rails() const = 0;
    virtual std::unique_ptr<Connection> expect(const RailTokens& tokens) = 0;
    virtual std::unique_ptr<Connection> call(const RailTokens& tokens, const Rails& rails) = 0;

    // Returns whether anything moved. Connections must not be made or destroyed meanwhile.
    virtual bool poll() = 0;

    // Follows each serving of `control`. Returns when to call again, and a poll should follow.
    virtual Instant watch_ports(Instant now) = 0;

    // Makes `fd` readable once there is something that a poll after this call has not seen.
    virtual void await_input() = 0;
    virtual int fd() const = 0;

    // Afterwards no peer's access touches the region's memory, and no key that has been given out
    // reaches it, but for those of other regions and of this side's unfinished sends and writes.
    // A poll should follow soon.
    // It may wait for an adapter, but never for a peer's processor.
    virtual void withdraw(std::uint64_t key, BufferView memory) = 0;
};

} // namespace weft::verbs
