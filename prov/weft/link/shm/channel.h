// The rings to each local peer, and polling them. A ring that stays quiet is parked: it is not
// polled until its writer rings the doorbell, so a poll costs only what is active.
#pragma once

#include <optional>

#include "base/list.h"
#include "base/os/mapping.h"
#include "base/os/poller.h"
#include "link/shm/reader.h"
#include "link/shm/single_copy.h"
#include "link/shm/writer.h"

namespace weft::shm {

enum class Side { active, passive };

class ChannelSet;

// Both directions between this endpoint and one peer.
class Channel : public ListHook<>, NonMovable {
public:
    // Throws if either file is not what it should be. Bytes on `socket` wake the side that sleeps.
    Channel(ChannelSet& set, Peer& peer, Side side, const Fd& rings, const Fd& peers_home,
            int socket, SingleCopy::Terms single_copy = {});
    ~Channel();

    Writer& writer() { return writer_; }

    // Follows every write.
    [[gnu::always_inline]] void wake_reader()
    {
        if (writer_.reader_may_block()) [[unlikely]]
            wake_if(outgoing_.reader_awaits_input);
    }

    Peer& peer() const { return peer_; }
    Reader& reader() { return reader_; }
    SingleCopy& single_copy() { return single_copy_; }

    // Follows reading.
    [[gnu::always_inline]] void wake_writer()
    {
        if (writer_.reader_may_block()) [[unlikely]]
            wake_if(incoming_.writer_awaits_room);
    }

    // Everything that a peer that has hung up can have left in the ring.
    void drain_remains(ByteSink auto& sink)
    {
        reader_.take_wait();
        reader_.drain(peer_, sink);
    }

    // It is no longer polled.
    void retire();

private:
    friend class ChannelSet;

    void wake_if(std::atomic<std::uint8_t>& is_awaiting) const noexcept;
    void set_may_block(bool may_block);
    void await_input();

    Mapping rings_;
    Mapping peers_home_;
    Ring& outgoing_;
    Ring& incoming_;
    Writer writer_;
    Reader reader_;
    Peer& peer_;
    ChannelSet& set_;
    unsigned bell_; // its bit of the doorbell
    int socket_;
    bool is_watched_ = false; // for wake-ups
    SlotNumber reviewed_at_ = 0;
    bool is_drowsy_ = false; // marked as parked, and still polled
    SingleCopy single_copy_;
};

class ChannelSet {
public:
    ChannelSet();

    // What keeps this process from sharing memory with peers, if anything does.
    static std::optional<Error> check_available();

    // Both throw if ulimit -f is too low.
    const Fd& home_file() const;
    static Fd make_rings_file();

    // A short poll serves the first channel that has input, and so may never come to the others,
    // or to other links. So one poll in every `mask + 1` has to be a full one.
    std::uint64_t short_poll_mask() const { return short_poll_mask_; }
    void set_has_company(bool has_company)
    {
        has_company_ = has_company;
        choose_short_poll_mask();
    }

    // Returns whether anything came. Channels must not be made or destroyed meanwhile.
    [[gnu::always_inline]] bool poll(ByteSink auto& sink)
    {
        if (may_park_) [[unlikely]]
            tend_parked();
        bool has_received = false;
        for (Channel* channel : awake_) {
            if (channel->reader_.has_input()) {
                if (channel->reader_.drain(channel->peer_, sink)) [[unlikely]]
                    channel->single_copy_.on_ring_read();
                channel->wake_writer();
                has_received = true;
            }
        }
        return has_received;
    }

    // The short path of poll() starts with this, which makes no call. It returns false if poll() is
    // needed, and otherwise sets `found` to a channel that has input, if there is one.
    [[gnu::always_inline]] bool try_find_input(Channel*& found)
    {
        if (may_park_) [[unlikely]] {
            if (home_.doorbell.load(std::memory_order_relaxed) != 0 || polls_until_review_ == 1)
                return false;
            --polls_until_review_;
        }
        for (Channel* channel : awake_) {
            if (channel->reader_.has_input()) {
                found = channel;
                return true;
            }
            channel->reader_.wait();
        }
        return true;
    }

    // For a caller that will not poll again at once, and so must take all that has come.
    void forget_waits()
    {
        for (Channel* channel : awake_)
            channel->reader_.take_wait();
    }

    // Parks the rings that have been quiet since the last two calls.
    void review();

    // While this is on, peers pay for a fence, and what they do after await_input() makes `fd`
    // readable. A write that is under way as it is turned on may go unannounced.
    void set_may_block(bool may_block);
    bool may_block() const { return may_block_; }
    void await_input();
    int fd() const { return wake_ups_->fd(); }

private:
    friend class Channel;

    void tend_parked()
    {
        if (home_.doorbell.load(std::memory_order_relaxed) != 0)
            answer_doorbell();
        if (--polls_until_review_ == 0)
            review();
    }

    // Parked channels do not count, since the doorbell calls for a full poll.
    void choose_short_poll_mask()
    {
        short_poll_mask_ = count_ > 0 && awake_.size() <= 1 && !has_company_ ? 255 : 3;
    }

    void add(Channel& channel);
    void answer_doorbell();
    void wake_those_with_input(List<Channel>& parked);

    std::vector<Channel*> awake_;
    bool may_park_ = false;
    unsigned polls_until_review_ = 1;
    std::uint64_t short_poll_mask_ = 3;
    std::size_t count_ = 0;
    std::size_t sweep_ = 0;
    std::size_t channels_made_ = 0;
    bool may_block_ = false;
    bool has_company_ = false;
    std::optional<Poller<Channel>> wake_ups_;
    ShareableMemory home_memory_;
    Home& home_;
    ChunkPool pool_;
    std::array<List<Channel>, 64> parked_; // by their bit of the doorbell
};

} // namespace weft::shm
