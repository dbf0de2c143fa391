// What weft keeps for each context of a device that it has been given memory of. The whole process
// shares it. Safe for any thread.
#pragma once

#include <functional>

#include "base/list.h"
#include "mem/device/import_cache.h"
#include "mem/device/pipeline.h"

namespace weft::device {

class Device : public std::enable_shared_from_this<Device>, public ListHook<>, NonMovable {
public:
    static constexpr std::size_t most_pipelines = 16;

    struct GiveBack {
        void operator()(Pipeline* pipeline) const;
        Device* device;
    };
    using Lease = std::unique_ptr<Pipeline, GiveBack>;

    static std::shared_ptr<Device> of(const Driver& driver, const Allocation& allocation);

    Device(const Driver& driver, const Allocation& allocation);
    ~Device();

    const Driver& driver() const { return driver_; }
    Context& context() const { return *context_; }
    ImportCache& imports() { return imports_; }
    // False once the program has reset the context. Its later allocations get a new Device.
    bool is_alive() const { return spare_->is_alive(); }
    void check_alive() const; // Throws a Fault.
    bool serves(const Allocation& allocation) const;

    // Null if all are in use, or no more memory can be pinned. Throws a Fault after a reset.
    Lease lease();

    // Calls `start` with a stream, and waits for the copies that it starts there.
    void copy_now(auto start)
    {
        const Lease leased = lease();
        std::unique_lock lock{spare_mutex_, std::defer_lock};
        if (!leased)
            lock.lock();
        Stream& stream = leased ? leased->stream() : *spare_;
        try {
            start(stream);
        } catch (const Fault&) {
            stream.synchronize(); // for those that did start
            throw;
        }
        stream.synchronize();
    }

    // Calls `change` with a copy of the cells on the host, and writes that back if it `modifies`.
    // No other update comes between.
    void update(MutableBytes cells, bool modifies, const std::function<void(MutableBytes)>& change);

    // Copying it takes no memory.
    const Fault unexplained_fault{EFAULT, "a copy to the device has failed"};

private:
    const Driver& driver_;
    void* context_handle_;
    int ordinal_;
    std::unique_ptr<Context> context_;
    std::unique_ptr<Stream> spare_;
    std::mutex spare_mutex_;
    ImportCache imports_;
    std::mutex update_mutex_;
    std::mutex pipelines_mutex_;
    std::vector<std::unique_ptr<Pipeline>> pipelines_;
    std::vector<Pipeline*> idle_;
};

// Finds the devices of one domain's buffers, and keeps them for its next buffers.
class DeviceTable {
public:
    explicit DeviceTable(const Driver& driver) : driver_(driver) {}

    const Driver& driver() const { return driver_; }
    // Null for the host's memory, pinned or not. Throws a Fault if the driver cannot tell.
    std::shared_ptr<Device> device_at(const void* address);

private:
    const Driver& driver_;
    std::mutex mutex_;
    std::vector<std::shared_ptr<Device>> devices_;
};

} // namespace weft::device
