// Memory on the first CUDA device. The driver is loaded when the first is made.
#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace weft::bench {

class DeviceMemory {
public:
    explicit DeviceMemory(std::size_t bytes);
    DeviceMemory(const DeviceMemory&) = delete;
    DeviceMemory& operator=(const DeviceMemory&) = delete;
    ~DeviceMemory();

    // The processor must not follow it.
    [[nodiscard]] std::byte* start() const { return start_; }

    static std::string device_name(); // Once there is some.

    // Both return once the bytes have landed.
    static void upload(std::byte* to, std::span<const std::byte> from);
    static void download(std::span<std::byte> to, const std::byte* from);

private:
    std::byte* start_ = nullptr;
};

} // namespace weft::bench
