#include "mem/device/device.h"

#include <algorithm>

#include "base/os/process_list.h"

namespace weft::device {
namespace {

ProcessList<Device> open_devices;

} // namespace

std::shared_ptr<Device> Device::of(const Driver& driver, const Allocation& allocation)
{
    // Before the lock, which a Device takes as it goes.
    std::shared_ptr<Device> found;
    const std::lock_guard lock{open_devices.mutex};
    open_devices.for_each([&](Device& device) {
        if (!found && device.serves(allocation))
            found = device.weak_from_this().lock();
    });
    if (!found) {
        found = std::make_shared<Device>(driver, allocation);
        open_devices.push_back(*found);
    }
    return found;
}

Device::Device(const Driver& driver, const Allocation& allocation)
    : ListHook{}, driver_(driver), context_handle_(allocation.context),
      ordinal_(allocation.ordinal), context_(driver.context_of(allocation)),
      spare_(context_->open_stream(0, cache_line)), imports_(*context_, *spare_)
{
    pipelines_.reserve(most_pipelines);
    idle_.reserve(most_pipelines);
}

Device::~Device()
{
    const std::lock_guard lock{open_devices.mutex};
    open_devices.remove(*this);
}

bool Device::serves(const Allocation& allocation) const
{
    return allocation.context == context_handle_ && allocation.ordinal == ordinal_ && is_alive();
}

void Device::check_alive() const
{
    if (!is_alive())
        throw Fault(EFAULT, "the buffer's device has been reset, or its driver has failed");
}

Device::Lease Device::lease()
{
    check_alive();
    const std::lock_guard lock{pipelines_mutex_};
    if (!idle_.empty()) {
        Lease leased{idle_.back(), {this}};
        idle_.pop_back();
        return leased;
    }
    try {
        if (pipelines_.size() < most_pipelines)
            return {pipelines_.emplace_back(std::make_unique<Pipeline>(*context_)).get(), {this}};
    } catch (const Fault& fault) {
        if (fault.code() != ENOMEM)
            throw;
    }
    return {nullptr, {this}};
}

void Device::GiveBack::operator()(Pipeline* pipeline) const
{
    const std::lock_guard lock{device->pipelines_mutex_};
    device->idle_.push_back(pipeline);
}

void Device::update(MutableBytes cells, bool modifies,
                    const std::function<void(MutableBytes)>& change)
{
    struct alignas(cache_line) Line : std::array<std::byte, cache_line> {};
    std::vector<Line> lines(cells.size() / cache_line + 1);
    const MutableBytes copy = std::as_writable_bytes(std::span{lines}).first(cells.size());

    const std::lock_guard lock{update_mutex_};
    copy_now([&](Stream& stream) {
        stream.copy(Direction::to_host, copy.data(), cells.data(), cells.size());
    });
    change(copy);
    if (modifies)
        copy_now([&](Stream& stream) {
            stream.copy(Direction::to_device, cells.data(), copy.data(), cells.size());
        });
}

std::shared_ptr<Device> DeviceTable::device_at(const void* address)
{
    const std::optional<Allocation> allocation = driver_.allocation_at(address);
    if (!allocation || allocation->kind == Allocation::Kind::pinned_host)
        return nullptr;
    const std::lock_guard lock{mutex_};
    auto found = std::ranges::find_if(
        devices_, [&](const auto& device) { return device->serves(*allocation); });
    if (found == devices_.end()) {
        std::erase_if(devices_, [](const auto& device) { return !device->is_alive(); });
        found = devices_.insert(devices_.end(), Device::of(driver_, *allocation));
    }
    // Otherwise weft's own stream could overtake the end of a cudaMemcpy that has returned.
    (*found)->context().make_copies_synchronous(address);
    return *found;
}

} // namespace weft::device
