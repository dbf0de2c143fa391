// The bulk path between two devices of one host: the borrower maps the lender's allocation, and
// copies out of it.
//
// The lender lists its allocations in an ExportTable. A loan names a row and an offset, and its key
// is mixed with the row's serial, so it is void once the row has changed. The borrower closes an
// allocation when its row changes, or when it has had no use for it for a while.
#pragma once

#include "link/shm/layout.h"
#include "link/socket.h"
#include "mem/device/device.h"
#include "wire/bulk_path.h"

namespace weft::shm {

class DeviceIpc : NonMovable {
public:
    struct Tables {
        ExportTable& own;
        ExportTable& peers;
    };

    // A process cannot open its own handles, and has no need to.
    DeviceIpc(Tables tables, Poller<WatchedSocket>& control, bool is_own_process);
    ~DeviceIpc();

    // Empty unless the run lies in an allocation that can be exported.
    RemoteMemory lend(DeviceRun run, std::size_t size, std::uint64_t key);
    void on_loan_ended() { keep_watch(); }

    // Returns once the copy has ended, and whether it has succeeded.
    bool copy(const RangeRead& read, std::uint64_t key);
    static void wipe(const RangeRead& read);

private:
    struct Exported {
        bool is_allocated() const;

        const device::Driver* driver = nullptr; // null while the row is empty
        std::byte* start = nullptr;
        std::uint64_t id = 0;
        std::uint64_t serial = 0;
        std::uint64_t last_use = 0;
    };
    struct Imported {
        std::uint64_t serial = 0; // 0 while the row is empty
        device::ImportKey key{};
        std::byte* start = nullptr;                           // in the peer's process
        std::vector<std::shared_ptr<device::Device>> openers; // that may have it open
        bool has_failed = false;
        Instant used_at;
    };

    std::size_t export_allocation(device::Device& device, const device::Allocation& allocation);
    void retire(std::size_t row);
    void retire_freed();

    Imported* import_row(std::size_t row, std::uint64_t serial);
    void copy_from(Imported& imported, std::size_t offset, DeviceRun to, std::size_t size) const;
    static void close(Imported& imported);
    bool close_stale(Instant now);

    void keep_watch();
    void review();

    ExportTable& own_;
    ExportTable& peers_;
    bool is_own_process_;
    bool is_watching_ = false;
    std::uint64_t uses_ = 0;
    Instant active_at_;
    std::array<Exported, export_rows> exported_;
    std::array<Imported, export_rows> imported_;
    WatchedSocket timer_;
};

} // namespace weft::shm
