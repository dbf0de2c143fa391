#include "link/shm/device_ipc.h"

#include "base/log.h"
#include "base/os/timer_fd.h"
#include "wire/name.h"

namespace weft::shm {
namespace {

// Nothing reports a cudaFree, and the memory comes back only once its borrower has closed it.
constexpr std::chrono::milliseconds review_interval{20};
// Opening one again takes up to a thousandth of this.
constexpr std::chrono::seconds longest_idle{1};

constexpr unsigned offset_bits = 48;

} // namespace

DeviceIpc::DeviceIpc(Tables tables, Poller<WatchedSocket>& control, bool is_own_process)
    : own_(tables.own), peers_(tables.peers), is_own_process_(is_own_process),
      timer_(control, open_timer(), EPOLLIN, [this] { review(); })
{}

DeviceIpc::~DeviceIpc()
{
    for (std::size_t row = 0; row < export_rows; ++row) {
        retire(row);
        close(imported_[row]);
    }
}

// ---- Lending

// The driver is asked each time, since a cached region outlives a cudaFree and a cudaMalloc.
RemoteMemory DeviceIpc::lend(DeviceRun run, std::size_t size, std::uint64_t key)
try {
    const auto allocation = run.device->driver().allocation_at(run.start);
    if (!allocation || allocation->kind != device::Allocation::Kind::exportable)
        return {};
    const auto offset = static_cast<std::size_t>(run.start - allocation->memory.data());
    if (size > allocation->memory.size() - offset || !run.device->serves(*allocation))
        return {};

    const auto is_it = [&](const Exported& one) { return one.driver && one.id == allocation->id; };
    std::size_t row = std::ranges::find_if(exported_, is_it) - exported_.begin();
    if (row == export_rows)
        row = export_allocation(*run.device, *allocation);
    exported_[row].last_use = ++uses_;
    keep_watch();
    return {(row + 1) << offset_bits | offset, key ^ exported_[row].serial};
} catch (const device::Fault& fault) {
    log::info(concat(fault.what(), "; copying through the host"));
    return {};
}

std::size_t DeviceIpc::export_allocation(device::Device& device,
                                         const device::Allocation& allocation)
{
    const device::IpcHandle handle = device.context().export_allocation(allocation);
    retire_freed(); // The peer could not open this beside an older one at the same address.
    const std::size_t row =
        std::ranges::min_element(exported_, {}, &Exported::last_use) - exported_.begin();
    retire(row);

    exported_[row] = {&device.driver(), allocation.memory.data(), allocation.id,
                      load<std::uint64_t>(make_secret().data()) | 1};
    ExportRow& shared = own_[row];
    shared.id = allocation.id;
    shared.start = reinterpret_cast<std::uintptr_t>(allocation.memory.data());
    std::ranges::copy(handle, shared.handle.begin());
    shared.serial = exported_[row].serial;
    return row;
}

void DeviceIpc::retire(std::size_t row)
{
    if (std::exchange(exported_[row], {}).driver)
        own_[row].serial = 0;
}

void DeviceIpc::retire_freed()
{
    for (std::size_t row = 0; row < export_rows; ++row) {
        if (!exported_[row].is_allocated())
            retire(row);
    }
}

bool DeviceIpc::Exported::is_allocated() const
try {
    const auto allocation = driver ? driver->allocation_at(start) : std::nullopt;
    return allocation && allocation->id == id;
} catch (const device::Fault&) {
    return false;
}

// ---- Borrowing

bool DeviceIpc::copy(const RangeRead& read, std::uint64_t key)
{
    Imported* imported = import_row((read.from.address >> offset_bits) - 1, read.from.key ^ key);
    const DeviceRun to = read.into.device_run();
    if (!imported || !to)
        return false;
    imported->used_at = Clock::now();
    keep_watch();
    if (imported->has_failed)
        return false;
    try {
        copy_from(*imported, read.from.address % (std::uint64_t{1} << offset_bits), to,
                  read.into.remaining());
    } catch (const std::exception& error) {
        log::info(concat(error.what(), "; copying through the host"));
        imported->has_failed = true;
    }
    return !imported->has_failed;
}

void DeviceIpc::wipe(const RangeRead& read)
try {
    if (const DeviceRun run = read.into.device_run())
        run.device->copy_now([&](device::Stream& stream) {
            stream.clear({run.start, read.into.remaining()});
        });
} catch (const device::Fault& fault) {
    log::info(fault.what());
}

// Null unless the row has that serial.
DeviceIpc::Imported* DeviceIpc::import_row(std::size_t row, std::uint64_t serial)
{
    if (row >= export_rows || serial == 0 || peers_[row].serial != serial)
        return nullptr;
    if (imported_[row].serial == serial)
        return &imported_[row];

    close_stale(Clock::now());
    const ExportRow& shared = peers_[row];
    device::ImportKey key{.handle = {}, .id = shared.id};
    std::ranges::copy(shared.handle, key.handle.begin());
    auto* start = std::bit_cast<std::byte*>(shared.start.load());
    if (shared.serial != serial)
        return nullptr;
    close(imported_[row]);
    imported_[row] = {serial, key, start, {}, false, {}};
    return &imported_[row];
}

void DeviceIpc::copy_from(Imported& imported, std::size_t offset, DeviceRun to,
                          std::size_t size) const
{
    std::shared_ptr<const device::ImportCache::Import> import;
    Bytes memory;
    if (is_own_process_) {
        if (const auto allocation = to.device->driver().allocation_at(imported.start);
            allocation && allocation->id == imported.key.id)
            memory = allocation->memory;
    } else {
        if (auto opener = to.device->shared_from_this();
            std::ranges::count(imported.openers, opener) == 0)
            imported.openers.push_back(std::move(opener));
        import = to.device->imports().open(imported.key);
        memory = import->memory;
    }
    if (offset > memory.size() || size > memory.size() - offset)
        throw device::Fault(EFAULT, "a peer has lent memory that is not in its allocation");
    to.device->copy_now([&](device::Stream& stream) {
        stream.copy(device::Direction::between_devices, to.start, memory.data() + offset, size);
    });
}

void DeviceIpc::close(Imported& imported)
{
    for (const std::shared_ptr<device::Device>& opener : imported.openers)
        opener->imports().close(imported.key);
    imported = {};
}

// Returns whether any is left.
bool DeviceIpc::close_stale(Instant now)
{
    bool is_any_left = false;
    for (std::size_t row = 0; row < export_rows; ++row) {
        Imported& one = imported_[row];
        if (one.serial != 0 &&
            (peers_[row].serial != one.serial || now - one.used_at > longest_idle))
            close(one);
        is_any_left |= one.serial != 0;
    }
    return is_any_left;
}

// ---- Watching, for as long as either side may have an allocation open

void DeviceIpc::keep_watch()
{
    active_at_ = Clock::now();
    if (!std::exchange(is_watching_, true))
        start_timer(timer_.fd(), review_interval);
}

void DeviceIpc::review()
{
    const Instant now = Clock::now();
    retire_freed();
    is_watching_ = close_stale(now) || now - active_at_ <= longest_idle;
    is_watching_ ? start_timer(timer_.fd(), review_interval) : stop_timer(timer_.fd());
}

} // namespace weft::shm
