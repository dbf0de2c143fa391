#include "link/shm/single_copy.h"

#include "wire/name.h"

namespace weft::shm {
namespace {

constexpr auto relaxed = std::memory_order_relaxed;

// The peer reads these often, and a store would take the line away from it.
void update(std::atomic<std::uint8_t>& flag, std::uint8_t value)
{
    if (flag.load(relaxed) != value)
        flag.store(value, relaxed);
}

} // namespace

SingleCopy::SingleCopy(Ring& outgoing, Ring& incoming, const CopyTimer& reading, Terms terms)
    : own_board_(outgoing.loans), peers_board_(incoming.loans), reading_(reading),
      peer_(terms.peer), use_(terms.use), leads_(terms.leads),
      is_denied_(peer_ == 0 || use_ == SingleCopyUse::never),
      key_(load<std::uint64_t>(make_secret().data()))
{
    own_board_.key_address = reinterpret_cast<std::uintptr_t>(&own_board_.key);
    own_board_.key = key_;
    update(peers_board_.reader_wants_loans, use_ == SingleCopyUse::always && !is_denied_);
}

// ---- Lending

RemoteMemory SingleCopy::lend(Bytes memory)
{
    if (use_ == SingleCopyUse::never)
        return {};
    choices_at_send_ = choices_;
    if (!due_.empty())
        on_crossing();
    return {reinterpret_cast<std::uintptr_t>(memory.data()), key_};
}

void SingleCopy::revoke(const RemoteMemory&)
{
    // A reader that sees what is written to the memory from now on sees the new key too.
    own_board_.key.exchange(++key_);
}

bool SingleCopy::prefers_loan(std::size_t size)
{
    if (size < CopyChooser::shortest || use_ == SingleCopyUse::never)
        return false;
    if (eager_left_ > 0 && use_ == SingleCopyUse::measured) {
        --eager_left_;
        return false;
    }
    return own_board_.reader_wants_loans.load(relaxed) != 0;
}

// ---- Choosing

void SingleCopy::on_crossing()
{
    crossed_at_ = Clock::now();
    choices_at_crossing_ = choices_;
}

void SingleCopy::on_ring_written(bool is_one_coming)
{
    choices_at_send_ = choices_;
    if (is_one_coming)
        on_crossing();
}

CopyChooser::Conditions SingleCopy::conditions_for(std::size_t size)
{
    ++choices_;
    // In an exchange, the peer's payloads are often announced just before this side's own.
    const bool are_cores_busy = choices_ - choices_at_crossing_ <= 2 ||
                                Clock::now() - crossed_at_ < std::chrono::milliseconds{2};
    CopyChooser::Conditions conditions{peers_board_.writing_cost.load(relaxed), reading_.cost(),
                                       are_cores_busy};
    const std::uint8_t way = own_board_.readers_ways[CopyChooser::class_of(size)].load(relaxed);
    if (!leads_ && way != 0 && choices_ - choices_at_send_ <= 128)
        conditions.imposed = way == 1 ? CopyWay::ring : CopyWay::kernel;
    return conditions;
}

void SingleCopy::announce_way(std::size_t size, const CopyChooser::Conditions& conditions)
{
    static_assert(CopyChooser::class_count <= std::tuple_size_v<decltype(LoanBoard::readers_ways)>);
    const auto way = static_cast<std::uint8_t>(chooser_.way_for(size));
    update(peers_board_.readers_ways[CopyChooser::class_of(size)],
           conditions.are_cores_busy ? way + 1 : 0);
}

std::size_t SingleCopy::share_of(std::size_t size, bool are_cores_busy)
{
    if (is_denied_ || use_ == SingleCopyUse::always)
        return is_denied_ ? 0 : size;
    if (are_cores_busy)
        on_crossing();
    const CopyChooser::Conditions conditions = conditions_for(size);
    const std::size_t share = chooser_.choose(size, conditions);
    if (size <= CopyChooser::longest_eager)
        update(peers_board_.reader_wants_loans, chooser_.wants_loans(0, conditions));
    announce_way(size, conditions);
    return share;
}

void SingleCopy::on_ring_read()
{
    constexpr std::size_t size = CopyChooser::longest_eager;
    constexpr std::uint32_t copies_in_a_message = 4;
    constexpr std::uint32_t messages_between_reviews = 4;
    const std::uint32_t messages = (reading_.copies() - ring_copies_seen_) / copies_in_a_message;
    if (messages < messages_between_reviews || is_denied_ || use_ != SingleCopyUse::measured)
        return;
    ring_copies_seen_ = reading_.copies();
    const CopyChooser::Conditions conditions = conditions_for(size);
    update(peers_board_.reader_wants_loans, chooser_.wants_loans(messages, conditions));
    announce_way(size, conditions);
}

// ---- Reading

bool SingleCopy::try_start(RangeRead& read)
{
    if (due_.size() == most_reads || due_size_ + read.into.remaining() > most_in_a_call)
        return false;
    due_.push_back(&read);
    due_size_ += read.into.remaining();
    return true;
}

void SingleCopy::cancel(RangeRead& read)
{
    due_size_ -= std::erase(due_, &read) * read.into.remaining();
    std::erase(done_, &read);
}

void SingleCopy::halt()
{
    revoke({});
    due_.clear();
    due_size_ = 0;
    done_.clear();
}

bool SingleCopy::copy_all()
{
    if (is_denied_ || !are_loans_valid())
        return false;
    std::array<iovec, most_reads> from;
    std::array<iovec, most_reads * iov_limit> into;
    std::size_t pieces = 0;
    for (std::size_t i = 0; i < due_.size(); ++i) {
        const BufferView view =
            due_[i]->into.peek(SIZE_MAX, std::span{into}.subspan(pieces).first<iov_limit>());
        pieces += view.pieces.size();
        from[i] = {std::bit_cast<void*>(due_[i]->from.address), view.size};
    }

    const Instant start = Clock::now();
    const ssize_t size = process_vm_readv(peer_, into.data(), pieces, from.data(), due_.size(), 0);
    // Memory that the kernel cannot pin, such as a device's, says nothing about the next payload.
    if (size < 0 && errno != EFAULT) {
        is_denied_ = true;
        update(peers_board_.reader_wants_loans, 0);
    }
    const Instant end = Clock::now();
    if (size != static_cast<ssize_t>(due_size_) || !are_loans_valid() || !is_still_the_peer(end))
        return false;
    chooser_.on_kernel_copy(start, end, due_size_);
    return true;
}

bool SingleCopy::are_loans_valid() const
{
    // An exchange, so that it also comes after the kernel's loads. It pairs with that in revoke().
    const std::uint64_t key = peers_board_.key.fetch_add(0);
    return std::ranges::all_of(due_, [&](const RangeRead* read) { return read->from.key == key; });
}

// A process that dies or calls exec revokes nothing, and its number may then stand for other
// memory. That takes far longer than the time for which an answer is trusted here.
bool SingleCopy::is_still_the_peer(Instant now)
{
    if (now - identified_at_ < std::chrono::microseconds{200})
        return true;
    std::uint64_t key = 0;
    const iovec into{&key, sizeof key};
    const iovec from{std::bit_cast<void*>(peers_board_.key_address.load()), sizeof key};
    if (process_vm_readv(peer_, &into, 1, &from, 1, 0) != sizeof key ||
        key != due_.front()->from.key)
        return false;
    identified_at_ = now;
    return true;
}

} // namespace weft::shm
