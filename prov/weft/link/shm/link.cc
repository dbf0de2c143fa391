#include "link/shm/link.h"

#include "link/local_socket.h"

namespace weft::shm {
namespace {

constexpr std::size_t longest_write = 4_MiB; // so that the endpoint gets to receive in between

// Each side sends its home, and the active side the rings too.
struct SharedFiles final : Setup {
    SharedFiles(const Fd& home, Fd rings) : home(home.get()), rings(std::move(rings)) {}

    std::vector<int> files() const override
    {
        return rings ? std::vector{home, rings.get()} : std::vector{home};
    }

    int home;
    Fd rings;
};

// A Sink, as Reader wants it.
struct SinkAdapter {
    void on_bytes(Peer& peer, Bytes head, Bytes body = {}) const
    {
        sink.on_bytes(peer, head);
        sink.on_bytes(peer, body);
    }
    static bool only_copies(Peer&) { return false; }
    void on_violation(Peer& peer, std::string_view cause) const
    {
        sink.on_exception(peer, Error{EPROTO, cause});
    }

    Sink& sink;
};

} // namespace

class Link::RingConnection final : public Connection {
public:
    using Place = std::list<Attachment>::iterator;

    RingConnection(Link& link, Peer& peer, Place place)
        : Connection(link, peer, true), link_(link), place_(place), channel_(*place->channel)
    {}

    ~RingConnection() override
    {
        if (!channel_.writer().holds_chunks()) {
            link_.attachments_.erase(place_);
            return;
        }
        channel_.retire();
        place_->is_lingering = true;
        shutdown(place_->socket->fd(), SHUT_WR);
    }

    Written write(Outbox& outbox, bool) override
    {
        Writer& writer = channel_.writer();
        if (!link_.channels_.may_block() && writer.is_still_full())
            return {outbox.sendable(), 0};
        Written written{};
        if (outbox.has_generic() && outbox.unsent_generic().remaining() > 0) [[unlikely]] {
            Cursor generic = outbox.unsent_generic();
            generic.limit_to(longest_write);
            written = {generic.remaining(), writer.pack(generic)};
        } else {
            // A ring has room for few pieces, and costs no system call to come back to.
            std::array<iovec, 16> storage;
            const BufferView bytes = outbox.gather(storage);
            written = {bytes.size,
                       writer.write({bytes.pieces, std::min(bytes.size, longest_write)})};
        }
        if (written.taken > 0)
            channel_.wake_reader();
        if (written.taken >= CopyChooser::shortest)
            channel_.single_copy().on_ring_written(channel_.reader().has_long_input());
        return written;
    }

    bool await_room() override { return channel_.writer().await_room(); }
    void drain() override
    {
        const SinkAdapter sink{link_.sink()};
        channel_.drain_remains(sink);
    }
    pid_t peer_process() const override { return process_at(place_->socket->fd()); }
    void on_peer_absent() override { channel_.single_copy().on_peer_absent(); }
    BulkPath* bulk_path() override { return &channel_.single_copy(); }
    bool advance_reads() override
    {
        Sink& sink = link_.sink();
        return channel_.single_copy().advance([&](RangeRead& read, bool has_succeeded) {
            if (has_succeeded)
                sink.counters_of(peer())[Counter::single_copy_bytes] += read.into.remaining();
            sink.on_range_read(peer(), read, has_succeeded);
        });
    }
    Channel* short_path() override { return &channel_; }

private:
    Link& link_;
    Place place_;
    Channel& channel_;
};

std::unique_ptr<Setup> Link::offer(const LinkUser&, const Credential&)
{
    return std::make_unique<SharedFiles>(channels_.home_file(), ChannelSet::make_rings_file());
}

std::unique_ptr<Setup> Link::answer(const LinkUser&, const Credential&, const LinkAddress&)
{
    return std::make_unique<SharedFiles>(channels_.home_file(), Fd{});
}

std::unique_ptr<Connection> Link::connect(ConnectParams params)
{
    if (params.files.size() != (params.is_active ? 1 : 2))
        throw Error(EBADF, "it sent no shared memory");
    const Fd& rings =
        params.is_active ? static_cast<SharedFiles&>(params.setup).rings : params.files[1];
    std::list<Attachment> fresh(1);
    const auto place = fresh.begin();
    place->socket.emplace(control(), std::move(params.socket), EPOLLRDHUP, [this, place] {
        if (place->is_lingering)
            attachments_.erase(place);
        else
            sink().on_hangup(place->channel->peer(), "it hung up without a goodbye");
    });
    const Settings& settings = params.user.settings;
    place->channel.emplace(channels_, params.peer, params.is_active ? Side::active : Side::passive,
                           rings, params.files[0], place->socket->fd(),
                           SingleCopy::Terms{process_at(place->socket->fd()), settings.single_copy,
                                             params.is_active,
                                             settings.has_device_p2p ? &control() : nullptr});
    auto connection = std::make_unique<RingConnection>(*this, params.peer, place);
    attachments_.splice(attachments_.end(), fresh);
    return connection;
}

constinit const LinkType link_type{
    .name = "shm",
    .reach = "the same user, on this host and in this network namespace",
    .socket = SocketKind::local,
    .traits = {.is_lossless = true,
               .eager_max = CopyChooser::longest_eager,
               .chunk_size = 512_KiB,
               .push_max = CopyChooser::longest_eager},
    .check_available = [](const Settings&) { return ChannelSet::check_available(); }};

} // namespace weft::shm
