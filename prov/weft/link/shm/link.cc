#include "link/shm/link.h"

#include <sys/socket.h>

namespace weft::shm {
namespace {

// Polling this few rings costs less than the cache miss on a doorbell.
constexpr std::size_t always_awake = 4;
constexpr unsigned polls_between_reviews = 4096;

Ring& ring_from(const Mapping& rings, Side writer)
{
    return writer == Side::dialler ? rings.as<Rings>()->from_dialler
                                   : rings.as<Rings>()->to_dialler;
}

Side opposite(Side side)
{
    return side == Side::dialler ? Side::answerer : Side::dialler;
}

} // namespace

Channel::Channel(Link& link, Peer& peer, Side side, const Fd& rings, const Fd& peers_home,
                 int socket)
    : rings_(rings, sizeof(Rings)), peers_home_(peers_home, sizeof(Home)),
      outgoing_(ring_from(rings_, side)), incoming_(ring_from(rings_, opposite(side))),
      writer_(outgoing_, *peers_home_.as<Home>(), link.pool_),
      reader_(incoming_, *peers_home_.as<Home>()), peer_(peer), link_(link),
      bell_(std::uint64_t{1} << link.channels_made_++ % 64), socket_(socket)
{
    link_.add(*this);
}

Channel::~Channel()
{
    link_.remove(*this);
    if (is_watched_)
        link_.wake_ups_->forget(socket_);
}

void Channel::wake_if_awaiting_input() noexcept
{
    wake_if(outgoing_.reader_awaits_input);
}

void Channel::wake_if_awaiting_room() noexcept
{
    wake_if(incoming_.writer_awaits_room);
}

// Both sides exchange the flag. So either this finds it set, or the side that sets it next sees all
// that came before this.
void Channel::wake_if(std::atomic<std::uint8_t>& is_awaiting) const noexcept
{
    if (is_awaiting.exchange(0) != 0)
        syscall(SYS_sendto, socket_, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT, 0L, 0L);
}

void Channel::set_may_block(bool may_block)
{
    if (may_block && !is_watched_) {
        link_.wake_ups_->watch(socket_, EPOLLIN, *this);
        is_watched_ = true;
    }
    incoming_.reader_may_block = may_block ? 1 : 0;
    incoming_.reader_awaits_input.exchange(1);
}

// The flag stays set until a peer clears it, and then the socket stays readable until this call.
void Channel::await_input()
{
    std::array<char, 64> wake_ups;
    if (syscall(SYS_recvfrom, socket_, wake_ups.data(), wake_ups.size(), MSG_DONTWAIT, 0L, 0L) ==
        0) {
        // It has hung up, which the control path sees to.
        link_.wake_ups_->forget(socket_);
        is_watched_ = false;
    }
    incoming_.reader_awaits_input.exchange(1);
}

Link::Link()
    : home_memory_("weft-home", sizeof(Home)), home_(*home_memory_.mapping.as<Home>()), pool_(home_)
{}

std::optional<Error> Link::obstacle()
{
    static_assert(sizeof(Home) >= sizeof(Rings));
    if (sizeof(Home) <= largest_file_size())
        return std::nullopt;
    return file_size_error("shared memory", sizeof(Home));
}

const Fd& Link::home_file() const
{
    if (!home_memory_.file)
        throw file_size_error("shared memory", sizeof(Home));
    return home_memory_.file;
}

Fd Link::make_rings_file()
{
    return make_sealed_file("weft-rings", sizeof(Rings));
}

void Link::add(Channel& channel)
{
    // So that moving a channel from one list to the other never allocates.
    const std::size_t room = std::bit_ceil(channel_count() + 1);
    awake_.reserve(room);
    parked_.reserve(room);
    if (may_block_)
        channel.set_may_block(true);
    awake_.push_back(&channel);
    may_park_ = may_park_ || awake_.size() > always_awake;
}

void Link::remove(Channel& channel)
{
    std::erase(awake_, &channel);
    std::erase(parked_, &channel);
}

void Link::set_may_block(bool may_block)
{
    if (!wake_ups_)
        wake_ups_.emplace();
    for (const auto* channels : {&awake_, &parked_}) {
        for (Channel* channel : *channels)
            channel->set_may_block(may_block);
    }
    may_block_ = may_block;
}

void Link::await_input()
{
    for (Channel* channel : wake_ups_->ready())
        channel->await_input();
}

void Link::wake(std::size_t parked_index)
{
    Channel* channel = std::exchange(parked_[parked_index], parked_.back());
    parked_.pop_back();
    channel->reader_.set_parked(0);
    channel->is_drowsy_ = false;
    awake_.push_back(channel);
}

void Link::answer_doorbell()
{
    // Pairs with the release in Writer::publish(): the slot that was rung for is visible.
    const std::uint64_t rung = home_.doorbell.exchange(0, std::memory_order_acquire);
    for (std::size_t i = parked_.size(); i-- > 0;) {
        if ((parked_[i]->bell_ & rung) && parked_[i]->reader_.has_input())
            wake(i);
    }
}

// A writer stores a slot and then looks at `parked` with no fence, so for an instant it can miss
// the flag while the reader misses the slot. A quiet ring is therefore flagged at one review and
// left alone only at the next. Parked rings are also looked at in turn, so that even a doorbell
// that a third process has wiped cannot lose a message.
void Link::review()
{
    polls_until_review_ = polls_between_reviews;
    std::erase_if(awake_, [&](Channel* channel) {
        const SlotNumber position = channel->reader_.position();
        const bool is_quiet = std::exchange(channel->reviewed_at_, position) == position &&
                              !channel->reader_.has_input();
        if (is_quiet && channel->is_drowsy_) {
            parked_.push_back(channel);
            return true;
        }
        if (std::exchange(channel->is_drowsy_, is_quiet) != is_quiet)
            channel->reader_.set_parked(is_quiet ? channel->bell_ : 0);
        return false;
    });
    if (!parked_.empty()) {
        sweep_ = (sweep_ + 1) % parked_.size();
        if (parked_[sweep_]->reader_.has_input())
            wake(sweep_);
    }
}

} // namespace weft::shm
