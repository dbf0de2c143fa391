// With WEFT_TEST_MEMORY=device, the cases of any suite run on device memory, unchanged.
//
// The bytes of each Op and each Window then have a copy on the device, and weft is given that in
// their place (device_calls.h). A case still reads and writes the original. The two are reconciled
// at each call and each completion, and around each wait, by copies that do not wait for weft's.
#pragma once

#include "payload.h"

#include <memory>

namespace weft::test {

class DeviceMemory;

bool runs_on_device();
void skip_on_device(std::string_view reason);

class Mirror {
public:
    enum class Use { operation, region };

    // Where an address is on the device.
    struct Place {
        std::uint8_t* address;
        std::span<std::uint8_t> allocation;
        std::uint64_t serial; // of that
    };

    explicit Mirror(Bytes& original);
    Mirror(const Mirror&) = delete;
    Mirror& operator=(const Mirror&) = delete;
    ~Mirror();

    // Has a null address unless a mirror's original holds it. That mirror is then kept up to date.
    static Place place_of(const void* original, Use use);
    // Gives any other address back as it is.
    static void* original_of(void* address);
    // Those that weft may be using.
    static void reconcile_all();
    static void reconcile_regions();

    // Each side gets the bytes that the other has changed, among the first so many.
    void reconcile(std::size_t most = SIZE_MAX) const;
    // For an operation that has ended.
    void retire();
    // For an original that has been given other storage.
    void follow();

private:
    void forget();
    void merge(std::size_t most = SIZE_MAX) const;

    Bytes& original_;
    std::span<std::uint8_t> storage_; // of the original, as it is indexed
    std::unique_ptr<DeviceMemory> copy_;
    mutable Bytes agreed_; // what both held when they were last reconciled
    std::uint64_t serial_ = 0;
};

} // namespace weft::test
