// Memory that a list of iovecs cannot describe, and that is reached only by copying.
#pragma once

#include <optional>

#include "base/bytes.h"
#include "base/error.h"

namespace weft {

namespace device {
class Device;
}

// Contiguous bytes in a device's memory.
struct DeviceRun {
    explicit operator bool() const { return device != nullptr; }

    device::Device* device = nullptr;
    std::byte* start = nullptr;
};

// Offsets count its bytes in the order in which they travel.
class GenericDatatype {
public:
    virtual ~GenericDatatype() = default;

    virtual void read(std::size_t offset, MutableBytes to) const = 0;
    virtual void write(std::size_t offset, Bytes from) = 0;

    // ---- For memory on a device, whose copies run ahead or behind, and can fail.

    // If so, read() may throw a device::Fault, and holds scarce memory until its last byte.
    virtual bool is_on_device() const { return false; }
    virtual DeviceRun device_run() const { return {}; }
    // Reads all of it now, so that read() cannot fail.
    virtual std::optional<Error> load() { return std::nullopt; }
    // Waits until a kernel can see what has been written, and no copy is under way. A write that
    // has failed shows here, and at every later call.
    virtual std::optional<Error> flush() { return std::nullopt; }
};

} // namespace weft
