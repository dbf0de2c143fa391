#include "coll/agreement.h"

#include <bit>

namespace weft::coll {
namespace {

// Every step carries the whole payload, where a schedule takes three times the rounds.
constexpr std::size_t largest_payload_within_host = 8_KiB;
constexpr std::size_t largest_payload_between_hosts = 32_KiB;

// Of an all-to-all. Each size goes in from its sender and from its receiver, and so cancels out.
std::uint64_t checksum_of_counts(const Args& args, Rank self, Rank members)
{
    std::uint64_t sum = 0;
    for (Rank other = 0; other < members; ++other) {
        sum ^= mix(mix(mix(0, self), other), args.blocks.size(other));
        sum ^= mix(mix(mix(0, other), self), args.result_blocks.size(other));
    }
    return sum;
}

} // namespace

// ---- The payload

void Agreement::choose_payload()
{
    static const Reducer exclusive_or{find_kernel(FI_UINT64, FI_BXOR)};
    static const Reducer inclusive_or{find_kernel(FI_UINT8, FI_BOR)};

    const Args& args = request_.args;
    const Topology& topology = request_.group.topology();
    const std::size_t largest =
        topology.is_on_one_host() ? largest_payload_within_host : largest_payload_between_hosts;
    size_ = args.size + args.blocks.start(topology.size());
    if (args.coll == FI_ALLTOALL && size_ <= largest)
        size_ *= topology.size();

    if (args.coll == FI_ALLTOALL && !args.blocks.is_even()) {
        carries_data_ = false;
        size_ = sizeof(std::uint64_t);
        reducer_ = &exclusive_or;
    } else if (size_ > largest) {
        carries_data_ = false;
        size_ = 0;
    } else if (!reduces(args.coll)) {
        reducer_ = &inclusive_or;
    }
}

void Agreement::pack_any() const
{
    const Args& args = request_.args;
    const Rank self = request_.group.self();
    if (reduces(args.coll))
        return args.source.read({own_, size_});
    if (!carries_data_) {
        const std::uint64_t sum = checksum_of_counts(args, self, request_.group.size());
        return copy_bytes(own_, &sum, sizeof sum);
    }

    std::memset(own_, 0, size_);
    const std::size_t row = args.blocks.start(request_.group.size());
    if (args.coll == FI_ALLTOALL)
        args.source.read({own_ + self * row, row});
    else if (args.coll == FI_ALLGATHER || args.coll == FI_GATHER)
        args.source.read({own_ + args.blocks.start(self), args.blocks.size(self)});
    else if (self == args.root)
        args.source.read({own_, size_});
}

void Agreement::unpack_any() const
{
    const Args& args = request_.args;
    const Rank members = request_.group.size();
    const Rank self = request_.group.self();
    const std::size_t start = args.blocks.start(self);
    const std::size_t size = args.blocks.size(self);

    if (args.coll == FI_ALLTOALL) {
        for (Rank from = 0; from < members; ++from)
            (args.result + from * size).write({own_ + from * size * members + start, size});
    } else if (args.coll == FI_SCATTER || args.coll == FI_REDUCE_SCATTER) {
        // In place, the root's block is where it belongs, and may be read-only.
        if (args.coll != FI_SCATTER || self != args.root || args.result != args.source + start)
            args.result.write({own_ + start, size});
    } else if (!has_root(args.coll) || (self == args.root) != (args.coll == FI_BROADCAST)) {
        args.result.write({own_, size_});
    }
}

// ---- The steps

[[gnu::always_inline]] inline void Agreement::begin(const Step& step)
{
    const Group::Member& partner = request_.group.connect(step.partner);
    Peer& peer = *partner.peer.get();

    if (step.sends) {
        const Tag tag{partner.id, request_.sequence, 0};
        const iovec piece = message_at(own_, has_mismatch_ ? sizeof(Mismatch) : size_);
        if (piece.iov_len <= credit_free_max) {
            messenger_.inject(peer, tag, piece, signature_.size);
        } else {
            post(outgoing_, step.partner, peer,
                 [&] { messenger_.send(peer, tag, view_of(piece), signature_.size, &outgoing_); });
        }
    }
    if (step.combine != Step::Combine::nothing) {
        const Tag tag{request_.group.id(), request_.sequence, 0};
        const iovec piece = message_at(received_, std::max(size_, sizeof(Mismatch)));
        receiving_ = &step;
        post(
            incoming_, step.partner, peer, [&]() __attribute__((always_inline)) {
                if (!messenger_.try_receive(peer, tag, piece, incoming_))
                    messenger_.receive(peer, tag, view_of(piece), &incoming_);
            });
    }
}

[[gnu::always_inline]] inline void Agreement::combine(const Step& step)
{
    const Signature received{incoming_.data,
                             load<Signature::Header>(message_at(received_, 0).iov_base)};
    if (has_mismatch_ || received.size != signature_.size || received.header != signature_.header ||
        incoming_.size != sizeof received.header + size_) [[unlikely]]
        return add_mismatch(received, step.partner);

    if (step.combine != Step::Combine::after_own)
        std::swap(own_, received_);
    if (step.combine != Step::Combine::replace_own && size_ > 0)
        reducer_->apply(own_, own_, received_, size_);
}

[[gnu::always_inline]] inline bool Agreement::advance() noexcept
{
    try {
        while (is_idle() && !request_.group.is_revoked(request_.sequence)) {
            if (receiving_)
                combine(*std::exchange(receiving_, nullptr));
            if (next_step_ == steps_end_)
                break;
            begin(*next_step_++);
        }
    } catch (const std::exception& error) {
        request_.group.revoke(request_.sequence, error);
    }
    return is_idle();
}

void Agreement::start()
{
    const Args& args = request_.args;
    size_ = args.size;
    reducer_ = &args.reducer;
    carries_data_ = true;
    if (args.coll != FI_BARRIER &&
        (args.coll != FI_ALLREDUCE || size_ > largest_payload_within_host))
        choose_payload();

    const Signature signature = Signature::of(args, request_.group.size());
    // As one word: a wide load of what narrow stores have just written would wait for them.
    const auto header = std::bit_cast<std::uint64_t>(signature.header);
    signature_ = {signature.size, std::bit_cast<Signature::Header>(header)};
    const std::span steps = request_.group.topology().allreduce_steps();
    next_step_ = steps.data();
    steps_end_ = next_step_ + steps.size();
    receiving_ = nullptr;
    has_mismatch_ = false;

    static_assert(sizeof(Mismatch) <= cache_line);
    const std::size_t each = (size_ / cache_line + 2) * cache_line;
    own_ = memory_.reserve(2 * each) + cache_line;
    received_ = own_ + each;
    std::memcpy(message_at(own_, 0).iov_base, &header, sizeof header);
    if (args.coll == FI_ALLREDUCE)
        args.source.read({own_, size_});
    else if (size_ > 0)
        pack_any();

    advance();
    wait();
}

void Agreement::run()
{
    if (advance())
        request_.on_agreement_end();
    else
        wait();
}

// A member cannot know what size to expect, so a message that is cut short is a mismatch.
void Agreement::on_message_end(const Message& message, const Failure* failure) noexcept
{
    if (failure && failure->code != FI_ETRUNC)
        request_.group.revoke(request_.sequence, failure->code, message.partner, failure->text);
}

void Agreement::add_awaited(std::vector<Peer*>& peers) const
{
    for (const Message* message : {&outgoing_, &incoming_}) {
        if (message->peer)
            peers.push_back(message->peer);
    }
}

// ---- Mismatches

// From here on the allreduce finds the lowest and the highest signature, so all get the same two.
void Agreement::add_mismatch(const Signature& received, Rank partner)
{
    const Rank self = request_.group.self();
    const bool is_known = received.header.form == Signature::Form::mismatch &&
                          incoming_.size == sizeof received.header + sizeof(Mismatch);
    const Mismatch theirs =
        is_known ? load<Mismatch>(received_) : Mismatch{{received, received}, {partner, partner}};
    Mismatch ours =
        has_mismatch_ ? load<Mismatch>(own_) : Mismatch{{signature_, signature_}, {self, self}};
    for (const std::size_t end : {0, 1}) {
        const auto order = theirs.signatures[end].order() <=> ours.signatures[end].order();
        if (end == 0 ? order < 0 : order >= 0) {
            ours.signatures[end] = theirs.signatures[end];
            ours.ranks[end] = theirs.ranks[end];
        }
    }

    has_mismatch_ = true;
    Signature::Header header = signature_.header;
    header.form = Signature::Form::mismatch;
    std::memcpy(message_at(own_, 0).iov_base, &header, sizeof header);
    std::memcpy(own_, &ours, sizeof ours);
}

Failure Agreement::disagreement() const
{
    Failure failure{.entry = {},
                    .code = FI_EINVAL,
                    .text = "the members disagree: ",
                    .details = {.is_mismatch = true}};
    if (!has_mismatch_) {
        failure.text += "one sends another count to a member than that expects";
        return failure;
    }
    const auto mismatch = load<Mismatch>(own_);
    for (const std::size_t end : {0, 1}) {
        const Signature& signature = mismatch.signatures[end];
        const Rank rank = mismatch.ranks[end];
        failure.text +=
            concat(end == 0 ? "" : ", and ", "member ", rank, " called ", signature.text());
        failure.details.calls.push_back(signature.as_call_of(rank, request_.group.size()));
    }
    return failure;
}

} // namespace weft::coll
