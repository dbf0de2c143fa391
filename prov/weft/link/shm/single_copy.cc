#include "link/shm/single_copy.h"

#include "wire/name.h"

namespace weft::shm {

SingleCopy::SingleCopy(Ring& outgoing, Ring& incoming, const CopyTimer& reading, Terms terms)
    : own_board_(outgoing.loans), peers_board_(incoming.loans), reading_(reading), peer_(terms.peer),
      use_(terms.use), is_denied_(peer_ == 0 || use_ == SingleCopyUse::never),
      key_(load<std::uint64_t>(make_secret().data()))
{
    own_board_.key_address = reinterpret_cast<std::uintptr_t>(&own_board_.key);
    own_board_.key = key_;
    advise(use_ == SingleCopyUse::always && !is_denied_);
}

// ---- Lending

RemoteMemory SingleCopy::lend(Bytes memory)
{
    if (use_ == SingleCopyUse::never)
        return {};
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
    return own_board_.reader_wants_loans.load(std::memory_order_relaxed) != 0;
}

// ---- Choosing

RingCosts SingleCopy::ring_costs() const
{
    return {CopyCost{peers_board_.writing_cost.load(std::memory_order_relaxed)}, reading_.cost()};
}

void SingleCopy::advise(bool wants_loans) const
{
    if ((peers_board_.reader_wants_loans.load(std::memory_order_relaxed) != 0) != wants_loans)
        peers_board_.reader_wants_loans.store(wants_loans ? 1 : 0, std::memory_order_relaxed);
}

std::size_t SingleCopy::share_of(std::size_t size, bool are_cores_busy)
{
    if (is_denied_ || use_ == SingleCopyUse::always)
        return is_denied_ ? 0 : size;
    // In an exchange, the peer's payload is now and then announced before this side's own.
    crossings_ = are_cores_busy ? crossings_remembered : crossings_ - (crossings_ > 0 ? 1 : 0);
    const std::size_t share = chooser_.choose(size, ring_costs(), crossings_ > 0);
    if (size <= CopyChooser::longest_eager)
        advise(chooser_.wants_loans(0, ring_costs(), crossings_ > 0));
    return share;
}

void SingleCopy::on_ring_read()
{
    constexpr std::uint32_t copies_in_a_message = 4;
    constexpr std::uint32_t messages_between_reviews = 4;
    const std::uint32_t messages = (reading_.copies() - ring_copies_seen_) / copies_in_a_message;
    if (messages < messages_between_reviews || is_denied_ || use_ != SingleCopyUse::measured)
        return;
    ring_copies_seen_ = reading_.copies();
    advise(chooser_.wants_loans(messages, ring_costs(), crossings_ > 0));
    crossings_ -= crossings_ > 0 ? 1 : 0;
}

// ---- Reading

bool SingleCopy::try_start(RangeRead& read)
{
    if (due_)
        return false;
    due_ = &read;
    return true;
}

void SingleCopy::halt()
{
    revoke({});
    due_ = nullptr;
}

std::optional<SingleCopy::Outcome> SingleCopy::advance()
{
    RangeRead* read = std::exchange(due_, nullptr);
    if (!read)
        return std::nullopt;
    const Instant start = Clock::now();
    const bool has_succeeded = copy(*read);
    if (has_succeeded)
        chooser_.on_single_copy(Clock::now() - start, read->into.remaining());
    return Outcome{*read, has_succeeded};
}

// The key is read again behind the payload, and by the same call. That shows that the loan has
// lasted throughout, and that the process number still means the peer.
bool SingleCopy::copy(const RangeRead& read)
{
    if (is_denied_ || peers_board_.key != read.from.key)
        return false;
    std::uint64_t key = ~read.from.key;
    std::array<iovec, iov_limit + 1> into;
    const BufferView pieces = read.into.peek(SIZE_MAX, std::span{into}.first<iov_limit>());
    into[pieces.pieces.size()] = {&key, sizeof key};
    const std::array<iovec, 2> from{
        {{std::bit_cast<void*>(read.from.address), pieces.size},
         {std::bit_cast<void*>(peers_board_.key_address.load()), sizeof key}}};
    const ssize_t size =
        process_vm_readv(peer_, into.data(), pieces.pieces.size() + 1, from.data(), from.size(), 0);
    // Memory that the kernel cannot pin, such as a device's, says nothing about the next payload.
    if (size < 0 && errno != EFAULT) {
        is_denied_ = true;
        advise(false);
    }
    return size == static_cast<ssize_t>(pieces.size + sizeof key) && key == read.from.key;
}

} // namespace weft::shm
