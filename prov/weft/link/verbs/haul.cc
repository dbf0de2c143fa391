#include "link/verbs/haul.h"

namespace weft::verbs {
namespace {

constexpr std::size_t stripe_alignment = 4_KiB;

std::size_t pieces_in(std::size_t size, std::size_t piece)
{
    return (size + piece - 1) / piece;
}

} // namespace

bool Haul::has_room(std::size_t strands, std::size_t requests, std::size_t buffers) const
{
    const std::size_t more = sentinel_ ? 1 : 0;
    const auto all = braid_.strands().first(strands);
    return std::all_of(all.begin(), all.end(), [&](const auto& strand) {
        return strand->room() >= requests + more &&
               strand->reserve_buffers(buffers + more) == buffers + more;
    });
}

// A read cannot pass a write, even on the target's bus, so this also proves that all is in memory.
void Haul::end_stripe(Strand::Batch& batch, std::size_t strand)
{
    Strand& carrier = *braid_.strands()[strand];
    if (sentinel_) {
        if (strand == 0)
            sentinel_asked_at_ = Clock::now();
        Lease& buffer = sentinel_buffers_[strand];
        if (!buffer)
            buffer = carrier.rail().take_buffer();
        batch.move(IBV_WR_RDMA_READ, buffer->first(sizeof(std::uint64_t)), sentinel_->address,
                   sentinel_->keys[strand]);
    }
    ends_[strand] = carrier.last_request();
}

Haul::Start Haul::start_in_place(Bytes memory, Registrar& registrar, std::size_t strands)
{
    const std::size_t stripe =
        pieces_in(memory.size(), strands * stripe_alignment) * stripe_alignment;
    std::size_t longest = stripe;
    for (const auto& strand : braid_.strands().first(strands))
        longest = std::min(longest, strand->rail().largest_transfer());
    if (!has_room(strands, pieces_in(stripe, longest), 0))
        return Start::no_room;
    registration_ =
        registrar.acquire(is_read() ? Registrar::Purpose::destination : Registrar::Purpose::source,
                          memory, braid_, strands);
    if (!registration_)
        return Start::not_registered;

    size_ = memory.size();
    strands_ = strands;
    memory_ = Extent::of(memory);
    for (std::size_t i = 0, at = 0; i < strands; ++i) {
        Strand& strand = *braid_.strands()[i];
        Strand::Batch batch{strand};
        for (const std::size_t end = std::min(size_, at + stripe); at < end;) {
            const Bytes piece = memory.subspan(at, std::min(longest, end - at));
            batch.move(direction_, registration_->local(strand.rail(), piece), remote_.address + at,
                       remote_.keys[i]);
            at += piece.size();
        }
        data_ends_[i] = strand.last_request();
        end_stripe(batch, i);
    }
    braid_.counters()[Counter::rdma_bytes] += size_;
    return Start::started;
}

Haul::Start Haul::start_through_buffers(std::size_t size, Cursor source)
{
    const std::size_t count = pieces_in(size, packet_size);
    const bool is_inline = !is_read() && braid_.first().fits_inline(size);
    if (!has_room(1, count, is_inline ? 0 : count))
        return Start::no_room;

    size_ = size;
    strands_ = 1;
    Strand::Batch batch{braid_.first()};
    for (std::size_t at = 0; at < size; at += packet_size) {
        const std::size_t piece = std::min(packet_size, size - at);
        if (is_read()) {
            const Lease& buffer = buffers_[at / packet_size] = braid_.first().rail().take_buffer();
            batch.move(direction_, buffer->first(piece), remote_.address + at, remote_.keys[0]);
            braid_.counters()[Counter::copied_bytes] += piece;
        } else {
            batch.write(source, piece, remote_.address + at, remote_.keys[0]);
        }
    }
    data_ends_[0] = braid_.first().last_request();
    end_stripe(batch, 0);
    return Start::started;
}

bool Haul::has_finished(const Ends& ends) const
{
    for (std::size_t i = 0; i < strands_; ++i) {
        if (!braid_.strands()[i]->has_finished(ends[i]))
            return false;
    }
    return true;
}

bool Haul::was_refused() const
{
    for (std::size_t i = 0; i < strands_; ++i) {
        if (braid_.strands()[i]->was_refused_by(data_ends_[i]))
            return true;
    }
    return false;
}

std::pair<std::uint64_t, std::uint64_t> Haul::sentinel_values() const
{
    std::pair<std::uint64_t, std::uint64_t> values{UINT64_MAX, 0};
    for (const Lease& buffer : std::span{sentinel_buffers_}.first(strands_)) {
        const auto value = load<std::uint64_t>(buffer->data);
        values = {std::min(values.first, value), std::max(values.second, value)};
    }
    return values;
}

bool Haul::try_read_sentinel(const Remote& sentinel)
{
    sentinel_ = sentinel;
    if (!has_room(strands_, 0, 0))
        return false;
    for (std::size_t i = 0; i < strands_; ++i) {
        Strand::Batch batch{*braid_.strands()[i]};
        end_stripe(batch, i);
    }
    return true;
}

} // namespace weft::verbs
