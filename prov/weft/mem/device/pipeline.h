// A ring of pinned fragments between a device and a link. While the link works on one, the device
// fills or empties the others.
#pragma once

#include "mem/device/placement.h"

namespace weft::device {

// It serves one buffer in one direction, from the first call until finish().
class Pipeline {
public:
    explicit Pipeline(Context& context);

    Stream& stream() const { return *stream_; }

    // Any order of offsets works, and rising ones are fast.
    void read(const Placement& place, std::size_t offset, MutableBytes to);
    void write(const Placement& place, std::size_t offset, Bytes from);
    // Waits for every copy. Even if this throws, the pipeline is free for another buffer.
    void finish(const Placement& place);

private:
    static constexpr std::size_t depth = 4;
    static constexpr std::size_t largest_fragment = 512_KiB;

    static std::size_t fragment_size(const Placement& place);
    MutableBytes slot(std::size_t number, std::size_t size) const;
    void read_ahead(const Placement& place, std::size_t fragment);
    void start_write(const Placement& place);

    std::unique_ptr<Stream> stream_;
    // Fragments, which take the slots in turn. Copies of [arrived, started) may be under way.
    struct State {
        std::size_t current = 0; // that is being read; those before it have given up their slots
        std::size_t arrived = 0;
        std::size_t started = 0;
        // Of the one that is being written.
        std::size_t offset = 0;
        std::size_t filled = 0;
    } state_;
};

} // namespace weft::device
