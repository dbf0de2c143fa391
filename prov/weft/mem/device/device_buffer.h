// The application's device memory, as a generic datatype that every link can carry.
#pragma once

#include <sys/uio.h>

#include "mem/device/device.h"
#include "mem/generic_datatype.h"

namespace weft::device {

// Once a read has failed, no later one touches the memory, whose region may have closed meanwhile.
class ReadFault {
public:
    void guard(auto read)
    {
        if (fault_)
            throw Fault{*fault_};
        try {
            read();
        } catch (const Fault& fault) {
            fault_ = fault;
            throw;
        }
    }

private:
    std::optional<Fault> fault_;
};

// It has a pipeline only while its bytes are moving.
class DeviceBuffer final : public GenericDatatype {
public:
    DeviceBuffer(std::shared_ptr<Device> device, Placement place)
        : device_(std::move(device)), place_(std::move(place))
    {}
    ~DeviceBuffer() override { settle(); }

    void read(std::size_t offset, MutableBytes to) const override;
    void write(std::size_t offset, Bytes from) override;

    bool is_on_device() const override { return true; }
    DeviceRun device_run() const override;
    std::optional<Error> load() override;
    std::optional<Error> flush() override;

private:
    void use_pipeline(bool writes) const;
    void release_pipeline() const;
    void settle() noexcept;

    std::shared_ptr<Device> device_;
    Placement place_;
    mutable Device::Lease pipeline_;
    mutable bool is_writing_ = false;
    mutable ReadFault read_fault_;
    std::unique_ptr<std::byte[]> loaded_;
    std::optional<Error> failure_;
};

// One iovec of a buffer.
struct Piece {
    iovec memory;
    std::shared_ptr<Device> device; // null for the host
};

// Null unless some byte is on a device.
std::unique_ptr<GenericDatatype> buffer_of(std::span<const Piece> pieces);

// The same for a buffer that has no descriptor, so that the driver is asked. `devices` is null
// in a domain without FI_HMEM.
std::unique_ptr<GenericDatatype> buffer_at(DeviceTable* devices, const void* start,
                                           std::size_t size,
                                           const std::shared_ptr<const Layout>& layout = nullptr);

} // namespace weft::device
