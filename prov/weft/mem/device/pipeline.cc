#include "mem/device/pipeline.h"

#include <algorithm>
#include <utility>

namespace weft::device {

Pipeline::Pipeline(Context& context) : stream_(context.open_stream(depth, depth * largest_fragment))
{}

// A payload of middling size is cut up too, as far as a copy's start costs little beside its bytes.
std::size_t Pipeline::fragment_size(const Placement& place)
{
    return std::clamp<std::size_t>(std::bit_ceil(place.size / depth), 64_KiB, largest_fragment);
}

MutableBytes Pipeline::slot(std::size_t number, std::size_t size) const
{
    return stream_->pinned().subspan(number % depth * largest_fragment, size);
}

void Pipeline::read(const Placement& place, std::size_t offset, MutableBytes to)
{
    const std::size_t each = fragment_size(place);
    while (!to.empty()) {
        const std::size_t fragment = offset / each;
        read_ahead(place, fragment);
        const Bytes rest = slot(fragment, each).subspan(offset % each);
        const std::size_t size = std::min(to.size(), rest.size());
        copy_bytes(to.data(), rest.data(), size);
        to = to.subspan(size);
        offset += size;
    }
}

// Returns once that fragment is in its slot. The last needs no event, since nothing follows it.
void Pipeline::read_ahead(const Placement& place, std::size_t fragment)
{
    const std::size_t each = fragment_size(place);
    const std::size_t last = (place.size - 1) / each;
    // After a jump, the stream's order keeps older copies from landing on the new ones.
    if (fragment < state_.current || fragment > state_.started)
        state_.arrived = state_.started = fragment;
    state_.current = fragment;

    for (std::size_t& next = state_.started; next <= std::min(fragment + depth - 1, last); ++next) {
        const std::size_t offset = next * each;
        place.copy_out(*stream_, offset, slot(next, std::min(each, place.size - offset)));
        if (next != last)
            stream_->record(next % depth);
    }
    if (state_.arrived <= fragment) {
        fragment == last ? stream_->synchronize() : stream_->await(fragment % depth);
        state_.arrived = fragment + 1;
    }
}

void Pipeline::write(const Placement& place, std::size_t offset, Bytes from)
{
    const std::size_t each = fragment_size(place);
    const auto pass_on = [&] {
        start_write(place);
        stream_->record((state_.started - 1) % depth);
    };
    if (state_.filled > 0 && offset != state_.offset + state_.filled)
        pass_on();
    while (!from.empty()) {
        if (state_.filled == 0) {
            state_.offset = offset;
            if (state_.started >= depth)
                stream_->await(state_.started % depth);
        }
        const MutableBytes room = slot(state_.started, each).subspan(state_.filled);
        const std::size_t size = std::min(from.size(), room.size());
        copy_bytes(room.data(), from.data(), size);
        from = from.subspan(size);
        offset += size;
        if ((state_.filled += size) == each)
            pass_on();
    }
}

void Pipeline::start_write(const Placement& place)
{
    const Bytes bytes = slot(state_.started++, std::exchange(state_.filled, 0));
    place.copy_in(*stream_, state_.offset, bytes);
}

void Pipeline::finish(const Placement& place)
{
    const bool has_read_to_the_end = state_.arrived * fragment_size(place) >= place.size;
    std::exception_ptr fault;
    try {
        if (state_.filled > 0)
            start_write(place);
    } catch (const Fault&) {
        fault = std::current_exception(); // The earlier copies still have to end.
    }
    state_ = {};
    if (!has_read_to_the_end)
        stream_->synchronize();
    if (fault)
        std::rethrow_exception(fault);
}

} // namespace weft::device
