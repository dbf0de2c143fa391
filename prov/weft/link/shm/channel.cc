#include "link/shm/channel.h"

#include <sys/socket.h>

namespace weft::shm {
namespace {

// Polling this few rings costs less than the cache miss on a doorbell.
constexpr std::size_t always_awake = 4;
constexpr unsigned polls_between_reviews = 4096;

Ring& ring_from(const Mapping& rings, Side writer)
{
    return writer == Side::active ? rings.as<Rings>()->from_active : rings.as<Rings>()->to_active;
}

ExportTable& exports_of(const Mapping& rings, Side side)
{
    Rings& both = *rings.as<Rings>();
    return side == Side::active ? both.exports_of_active : both.exports_of_passive;
}

Side opposite(Side side)
{
    return side == Side::active ? Side::passive : Side::active;
}

} // namespace

Channel::Channel(ChannelSet& set, Peer& peer, Side side, const Fd& rings, const Fd& peers_home,
                 int socket, SingleCopy::Terms single_copy)
    : ListHook{}, rings_(rings, sizeof(Rings)), peers_home_(peers_home, sizeof(Home)),
      outgoing_(ring_from(rings_, side)), incoming_(ring_from(rings_, opposite(side))),
      writer_(outgoing_, *peers_home_.as<Home>(), set.pool_),
      reader_(incoming_, *peers_home_.as<Home>()), peer_(peer), set_(set),
      bell_(set.channels_made_++ % 64), socket_(socket),
      single_copy_(outgoing_, incoming_,
                   {exports_of(rings_, side), exports_of(rings_, opposite(side))}, reader_.timer(),
                   single_copy)
{
    set_.add(*this);
}

Channel::~Channel()
{
    retire();
}

void Channel::retire()
{
    if (List<Channel>::is_listed(*this)) {
        List<Channel>::remove(*this);
        --set_.count_;
    }
    set_.count_ -= std::erase(set_.awake_, this);
    if (std::exchange(is_watched_, false))
        set_.wake_ups_->forget(socket_);
}

// Both sides exchange the flag. So either this finds it set, or the side that sets it next sees all
// that came before this.
[[gnu::noinline]] void Channel::wake_if(std::atomic<std::uint8_t>& is_awaiting) const noexcept
{
    if (is_awaiting.exchange(0) != 0)
        syscall(SYS_sendto, socket_, "", 1, MSG_NOSIGNAL | MSG_DONTWAIT, 0L, 0L);
}

void Channel::set_may_block(bool may_block)
{
    if (may_block && !is_watched_) {
        set_.wake_ups_->watch(socket_, EPOLLIN, *this);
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
        set_.wake_ups_->forget(socket_);
        is_watched_ = false;
    }
    incoming_.reader_awaits_input.exchange(1);
}

ChannelSet::ChannelSet()
    : home_memory_("weft-home", sizeof(Home)), home_(*home_memory_.mapping.as<Home>()), pool_(home_)
{}

std::optional<Error> ChannelSet::check_available()
{
    static_assert(sizeof(Home) >= sizeof(Rings));
    if (sizeof(Home) <= largest_file_size())
        return std::nullopt;
    return file_size_error("shared memory", sizeof(Home));
}

const Fd& ChannelSet::home_file() const
{
    if (!home_memory_.file)
        throw file_size_error("shared memory", sizeof(Home));
    return home_memory_.file;
}

Fd ChannelSet::make_rings_file()
{
    return make_sealed_file("weft-rings", sizeof(Rings));
}

void ChannelSet::add(Channel& channel)
{
    awake_.reserve(std::bit_ceil(count_ + 1)); // so that waking a channel never allocates
    if (may_block_)
        channel.set_may_block(true);
    awake_.push_back(&channel);
    ++count_;
    may_park_ = may_park_ || awake_.size() > always_awake;
}

void ChannelSet::set_may_block(bool may_block)
{
    if (!wake_ups_)
        wake_ups_.emplace();
    for (Channel* channel : awake_)
        channel->set_may_block(may_block);
    for (const List<Channel>& parked : parked_)
        parked.for_each([&](Channel& channel) { channel.set_may_block(may_block); });
    may_block_ = may_block;
}

void ChannelSet::await_input()
{
    for (Channel* channel : wake_ups_->ready())
        channel->await_input();
}

void ChannelSet::wake_those_with_input(List<Channel>& parked)
{
    parked.for_each([&](Channel& channel) {
        if (!channel.reader_.has_input())
            return;
        parked.remove(channel);
        channel.reader_.set_parked(0);
        channel.is_drowsy_ = false;
        awake_.push_back(&channel);
    });
    choose_short_poll_mask();
}

void ChannelSet::answer_doorbell()
{
    // Pairs with the release in Writer::publish(): the slot that was rung for is visible.
    std::uint64_t rung = home_.doorbell.exchange(0, std::memory_order_acquire);
    for (; rung != 0; rung &= rung - 1)
        wake_those_with_input(parked_[std::countr_zero(rung)]);
}

// A writer stores a slot and then looks at `parked` with no fence, so for an instant it can miss
// the flag while the reader misses the slot. A quiet ring is therefore flagged at one review and
// left alone only at the next. Parked rings are also looked at in turn, so that even a doorbell
// that a third process has wiped cannot lose a message.
void ChannelSet::review()
{
    if (!may_park_)
        return;
    polls_until_review_ = polls_between_reviews;
    std::erase_if(awake_, [&](Channel* channel) {
        const SlotNumber position = channel->reader_.position();
        const bool is_quiet = std::exchange(channel->reviewed_at_, position) == position &&
                              !channel->reader_.has_input();
        if (is_quiet && channel->is_drowsy_) {
            parked_[channel->bell_].push_back(*channel);
            return true;
        }
        if (std::exchange(channel->is_drowsy_, is_quiet) != is_quiet)
            channel->reader_.set_parked(is_quiet ? std::uint64_t{1} << channel->bell_ : 0);
        return false;
    });
    sweep_ = (sweep_ + 1) % std::min(channels_made_, parked_.size());
    wake_those_with_input(parked_[sweep_]);
}

} // namespace weft::shm
