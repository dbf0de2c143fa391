// One mapping that each turn carves up anew. It is registered once, and outlives every transfer,
// even one that a failure leaves in flight.
#pragma once

#include "cli/failure.h"
#include "device.h"

#include <sys/mman.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

namespace weft::bench {

inline constexpr std::size_t cache_line_bytes = 64;
inline constexpr std::size_t page_bytes = 4096;

constexpr std::size_t round_up(std::size_t bytes, std::size_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

class Arena {
public:
    enum class Sharing { none = MAP_PRIVATE, with_children = MAP_SHARED };

    explicit Arena(std::size_t bytes, Sharing sharing = Sharing::none)
    {
        void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                           MAP_ANONYMOUS | static_cast<int>(sharing), -1, 0);
        if (start == MAP_FAILED)
            check_system(-1, "map " + std::to_string(bytes) + " bytes for buffers");
        memory_ = {static_cast<std::byte*>(start), bytes};
    }
    Arena(const Arena&) = delete;
    Arena& operator=(const Arena&) = delete;
    ~Arena() { munmap(memory_.data(), memory_.size()); }

    [[nodiscard]] std::span<std::byte> memory() const { return memory_; }

    // Starts on a page of its own, as the usual MPI benchmarks' buffers do.
    template <typename T>
    std::span<T> take(std::size_t count)
    {
        static_assert(std::is_trivially_destructible_v<T>);
        const std::size_t bytes = round_up(count * sizeof(T), page_bytes);
        if (bytes > memory_.size() - used_)
            throw Failure("the turn needs more memory than was set aside for it");
        T* first = reinterpret_cast<T*>(memory_.data() + used_);
        used_ += bytes;
        std::uninitialized_default_construct_n(first, count);
        return {first, count};
    }

    void reset() { used_ = 0; }

    // From now on a provider is given a device's memory in place of this, at the same offsets.
    void move_to_device() { device_.emplace(memory_.size()); }
    [[nodiscard]] bool is_on_device() const { return device_.has_value(); }
    [[nodiscard]] std::span<std::byte> as_given(std::span<std::byte> own) const
    {
        return device_ ? std::span{device_->start() + (own.data() - memory_.data()), own.size()}
                       : own;
    }

    // Each calls its function with the processor's view of bytes that a provider is given.
    void write(std::span<std::byte> given, auto fill) const
    {
        fill(own_of(given));
        if (device_)
            DeviceMemory::upload(given.data(), own_of(given));
    }
    void read(std::span<std::byte> given, auto look) const
    {
        if (device_)
            DeviceMemory::download(own_of(given), given.data());
        look(own_of(given));
    }

private:
    [[nodiscard]] std::span<std::byte> own_of(std::span<std::byte> given) const
    {
        return device_ ? memory_.subspan(given.data() - device_->start(), given.size()) : given;
    }

    std::optional<DeviceMemory> device_;
    std::span<std::byte> memory_;
    std::size_t used_ = 0;
};

} // namespace weft::bench
