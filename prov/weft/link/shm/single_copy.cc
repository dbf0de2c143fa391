#include "link/shm/single_copy.h"

#include <sched.h>
#include <unistd.h>

#include "base/log.h"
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

SingleCopy::SingleCopy(Ring& outgoing, Ring& incoming, DeviceIpc::Tables exports,
                       const CopyTimer& reading, Terms terms)
    : own_board_(outgoing.loans), peers_board_(incoming.loans), exports_(exports),
      control_(terms.control), reading_(reading), peer_(terms.peer), use_(terms.use),
      leads_(terms.leads), is_denied_(peer_ == 0 || use_ == SingleCopyUse::never),
      key_(load<std::uint64_t>(make_secret().data()))
{
    own_board_.identity_address = reinterpret_cast<std::uintptr_t>(&own_board_.identity);
    own_board_.identity = own_board_.key = key_;
    update(peers_board_.reader_wants_loans, use_ == SingleCopyUse::always && !is_denied_);
}

// Null if it is not allowed, or cannot be had. The stream then carries the payload.
DeviceIpc* SingleCopy::device_ipc()
try {
    if (control_ && !device_ipc_)
        device_ipc_ = std::make_unique<DeviceIpc>(exports_, *control_, peer_ == getpid());
    return device_ipc_.get();
} catch (const std::exception& error) {
    log::info(error.what());
    return nullptr;
}

// ---- Lending

RemoteMemory SingleCopy::lend(LoanId, UserBuffer buffer)
{
    if (use_ == SingleCopyUse::never)
        return {};
    choices_at_send_ = choices_;
    if (!due_.empty())
        on_crossing();
    return {reinterpret_cast<std::uintptr_t>(buffer.bytes.data()), key_};
}

RemoteMemory SingleCopy::lend_device(DeviceRun run, std::size_t size)
{
    DeviceIpc* ipc = has_waited_in_vain_ ? nullptr : device_ipc();
    return ipc ? ipc->lend(run, size, key_) : RemoteMemory{};
}

bool SingleCopy::try_end(LoanId)
{
    if (device_ipc_)
        device_ipc_->on_loan_ended();
    return true;
}

// A reader that begins later sees the new key, and one that has begun is waited for. If that takes
// too long, as when it is stopped, it is told to throw away what it has read.
void SingleCopy::revoke(LoanId)
{
    own_board_.key = ++key_;
    const Instant deadline = Clock::now() + std::chrono::milliseconds{50};
    for (const std::uint32_t call = own_board_.readers_call;
         call != 0 && own_board_.readers_call == call; sched_yield()) {
        if (Clock::now() > deadline || has_waited_in_vain_) {
            own_board_.readers_call = 0;
            has_waited_in_vain_ = true; // or a peer could cost this much each time
            use_ = SingleCopyUse::never;
            return;
        }
    }
}

bool SingleCopy::prefers_loan(UserBuffer buffer)
{
    if (buffer.bytes.size() < CopyChooser::shortest || use_ == SingleCopyUse::never)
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
                                Clock::now() - crossed_at_ < std::chrono::milliseconds{10};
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

ReadStart SingleCopy::start_read(RangeRead& read)
{
    // One on a device is carried out alone.
    const bool fits = read.into.is_plain()
                          ? due_.size() < most_reads &&
                                due_size_ + read.into.remaining() <= most_in_a_call &&
                                (due_.empty() || due_.front()->into.is_plain())
                          : due_.empty();
    if (!fits)
        return ReadStart::no_room;
    due_.push_back(&read);
    due_size_ += read.into.remaining();
    return ReadStart::started;
}

void SingleCopy::cancel(RangeRead& read)
{
    due_size_ -= std::erase(due_, &read) * read.into.remaining();
    std::ranges::replace(done_, &read, nullptr);
}

void SingleCopy::withdraw()
{
    revoke({});
    due_.clear();
    due_size_ = 0;
    done_.clear();
    device_ipc_.reset();
}

// Returns the key of the loans that are valid. The lender waits for the end before it revokes them.
std::uint64_t SingleCopy::begin_call()
{
    calls_ = calls_ % UINT32_MAX + 1;
    peers_board_.readers_call = calls_;
    return peers_board_.key;
}

// Returns whether it has waited.
bool SingleCopy::end_call()
{
    return peers_board_.readers_call.exchange(0) == calls_;
}

bool SingleCopy::copy_on_device(const RangeRead& read)
{
    DeviceIpc* ipc = device_ipc();
    if (!ipc)
        return false;
    const bool has_copied = ipc->copy(read, begin_call());
    const bool was_awaited = end_call();
    if (has_copied && !was_awaited) // Those bytes are not this process's to see.
        DeviceIpc::wipe(read);
    return has_copied && was_awaited;
}

// Returns how many of the reads have succeeded, from the first on.
std::size_t SingleCopy::copy_all()
{
    if (!due_.front()->into.is_plain())
        return copy_on_device(*due_.front()) ? 1 : 0;
    if (is_denied_)
        return 0;
    const std::uint64_t key = begin_call();
    const auto is_revoked = [&](const RangeRead* read) { return read->from.key != key; };
    const std::span valid{due_.begin(), std::ranges::find_if(due_, is_revoked)};

    const Instant start = Clock::now();
    std::size_t size = valid.empty() ? 0 : read_from_peer(valid);
    const Instant end = Clock::now();
    const bool was_awaited = end_call();
    if (size > 0 && !(was_awaited && is_still_the_peer(end))) {
        // Those bytes may be anything, and are not this process's to see.
        for (const RangeRead* read : valid) {
            Cursor{read->into}.advance(size, [&](MutableBytes run) {
                std::memset(run.data(), 0, run.size());
                size -= run.size();
            });
        }
        return 0;
    }
    chooser_.on_kernel_copy(start, end, size);
    std::size_t count = 0;
    for (; count < valid.size() && valid[count]->into.remaining() <= size; ++count)
        size -= valid[count]->into.remaining();
    return count;
}

// Returns how many bytes have landed.
std::size_t SingleCopy::read_from_peer(std::span<RangeRead* const> reads)
{
    std::array<iovec, most_reads> from;
    std::array<iovec, most_reads * iov_limit> into;
    std::size_t pieces = 0;
    for (std::size_t i = 0; i < reads.size(); ++i) {
        const BufferView view =
            reads[i]->into.peek(SIZE_MAX, std::span{into}.subspan(pieces).first<iov_limit>());
        pieces += view.pieces.size();
        from[i] = {std::bit_cast<void*>(reads[i]->from.address), view.size};
    }
    const ssize_t size = process_vm_readv(peer_, into.data(), pieces, from.data(), reads.size(), 0);
    // Memory that the kernel cannot pin, such as a device's, says nothing about the next payload.
    if (size < 0 && errno != EFAULT) {
        is_denied_ = true;
        update(peers_board_.reader_wants_loans, 0);
    }
    return std::max<ssize_t>(size, 0);
}

// A process that dies or calls exec revokes nothing, and its number may then stand for other
// memory. That takes far longer than the time for which an answer is trusted here.
bool SingleCopy::is_still_the_peer(Instant now)
{
    if (now - identified_at_ < std::chrono::microseconds{200})
        return true;
    std::uint64_t identity = 0;
    const iovec into{&identity, sizeof identity};
    const iovec from{std::bit_cast<void*>(peers_board_.identity_address.load()), sizeof identity};
    if (process_vm_readv(peer_, &into, 1, &from, 1, 0) != sizeof identity ||
        identity != peers_board_.identity)
        return false;
    identified_at_ = now;
    return true;
}

} // namespace weft::shm
