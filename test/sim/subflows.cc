#include "sim/subflows.h"

#include "support/check.h"

namespace weft::sim {

Subflows::Pipe::Pipe(Random& seeded, std::size_t largest)
    : random(&seeded), capacity(24 + largest / 16 + seeded.up_to(largest)),
      slowness(1 + seeded.up_to(4))
{}

std::size_t Subflows::Pipe::send(std::span<const iovec> pieces)
{
    CHECK(!is_closed);
    const std::size_t before = bytes.size();
    for (const iovec& piece : pieces) {
        const auto* first = static_cast<const std::byte*>(piece.iov_base);
        bytes.insert(bytes.end(), first, first + std::min(piece.iov_len, capacity - bytes.size()));
    }
    return bytes.size() - before;
}

void Subflows::Pipe::move()
{
    const auto advance = [&](std::size_t& count, std::size_t limit) {
        if (random->one_in(slowness))
            count += random->one_in(2) ? limit - count : random->up_to(limit - count);
    };
    advance(on_their_way, bytes.size());
    advance(arrived, on_their_way);
}

std::size_t Subflows::Pipe::read(MutableBytes into)
{
    const std::size_t size = std::min(into.size(), arrived);
    const auto end = bytes.begin() + static_cast<std::ptrdiff_t>(size);
    std::copy(bytes.begin(), end, into.begin());
    bytes.erase(bytes.begin(), end);
    arrived -= size;
    on_their_way -= size;
    return size;
}

Subflows::Subflows(Random& random, StreamPosition position, std::size_t largest)
    : random_(random), largest_(largest), pipes_{{SubflowId::primary, {random, largest}}},
      map_(random, random.up_to(256)),
      writer_(pipes_.begin()->second, map_, position,
              {1e7, {}, 8 + largest / 64 + random.up_to(largest / 8), 16 + largest / 4}),
      reader_(position), read_(position)
{
    for (auto count = random.below(5); count > 0; --count)
        change_subflows();
}

std::size_t Subflows::write(BufferView bytes, const Outbox& outbox)
{
    const std::size_t taken =
        writer_.write(bytes, outbox, now_ += std::chrono::microseconds{random_.up_to(1000)});
    CHECK_LE(taken, outbox.unsent());
    return taken;
}

// Plays the rest out on a copy of the reader, with only the bytes that have left.
StreamPosition Subflows::transmitted()
{
    StripeReader reader = reader_;
    std::map<SubflowId, std::size_t> left;
    for (const auto& [id, pipe] : pipes_)
        left[id] = pipe.on_their_way;
    Pipe map = map_;
    map.arrived = map.on_their_way;

    StreamPosition reached = read_;
    for (bool goes_on = true; goes_on;) {
        const std::optional<StripeReader::Source> source = reader.next();
        std::size_t size = 0;
        if (!source || !source->is_bounded())
            reader.on_map_read(size = map.read(reader.room()));
        if (source && size == 0) {
            size = std::min(source->most, left[source->subflow]);
            left[source->subflow] -= size;
            reader.on_read(size);
            reached += size;
        }
        goes_on = size > 0;
    }
    const StreamPosition claimed = writer_.transmitted();
    CHECK_LE(claimed, reached);
    return claimed;
}

bool Subflows::has_work() const
{
    // Bytes whose stripes the map has had no room for wait for the next write.
    return has_receipt_ || !map_.bytes.empty() ||
           std::ranges::any_of(pipes_,
                               [](const auto& entry) { return !entry.second.bytes.empty(); });
}

std::vector<std::byte> Subflows::step(std::size_t most)
{
    if (random_.one_in(40))
        change_subflows();
    if (has_receipt_ && random_.one_in(4)) {
        CHECK(writer_.awaits_receipt());
        writer_.on_receipt();
        has_receipt_ = false;
        ++receipts_;
    }
    map_.move();
    for (auto& [id, pipe] : pipes_)
        pipe.move();
    return read(most);
}

void Subflows::change_subflows()
{
    std::erase_if(pipes_, [](const auto& entry) {
        return entry.second.is_closed && entry.second.bytes.empty();
    });
    auto& [id, pipe] =
        *std::next(pipes_.begin(), static_cast<std::ptrdiff_t>(random_.below(pipes_.size())));
    if (pipes_.size() < 6 && random_.one_in(2)) {
        const SubflowId added{++last_id_};
        writer_.add(added, pipes_.try_emplace(added, random_, largest_).first->second);
        writer_.set_in_use(added, true);
    } else if (id != SubflowId::primary && !pipe.is_closed && pipe.arrived == pipe.bytes.size()) {
        writer_.remove(id);
        pipe.is_closed = true;
    } else if (!pipe.is_closed) {
        writer_.set_in_use(id, !random_.one_in(3));
    }
}

// As the TCP link does, it looks at the map only when the stream's source has nothing.
std::vector<std::byte> Subflows::read(std::size_t most)
{
    std::vector<std::byte> bytes;
    for (auto reads = 1 + random_.below(8); reads > 0 && bytes.size() < most; --reads) {
        const std::optional<StripeReader::Source> source = reader_.next();
        has_receipt_ |= reader_.take_receipt();
        std::size_t size = 0;
        if (source) {
            Pipe& pipe = pipes_.at(source->subflow);
            const std::size_t before = bytes.size();
            bytes.resize(before + std::min({source->most, most - before, pipe.arrived}));
            reader_.on_read(size = pipe.read(std::span{bytes}.subspan(before)));
            bytes_beside_primary_ += source->subflow != SubflowId::primary ? size : 0;
        }
        if (size == 0 && (!source || !source->is_bounded()))
            reader_.on_map_read(map_.read(reader_.room()));
    }
    read_ += bytes.size();
    return bytes;
}

} // namespace weft::sim
