// What weft needs of a vendor's driver. cuda.cc fills it in, and discovery.cc chooses.
//
// Any thread may call these, whatever context it has current, and keeps that context. A call that
// fails throws a Fault. Device addresses are pointers that the processor must not follow.
#pragma once

#include <array>
#include <memory>
#include <optional>

#include "base/bytes.h"
#include "base/error.h"
#include "base/non_movable.h"

namespace weft::device {

class Fault : public Error {
public:
    using Error::Error;
};

using IpcHandle = std::array<std::uint64_t, 8>;

struct Allocation {
    enum class Kind : std::uint8_t {
        pinned_host,
        exportable, // by an IpcHandle
        staged,     // pooled, virtual or managed
    };

    Kind kind;
    MutableBytes memory;
    std::uint64_t id; // No other allocation of this process has had it.
    void* context;    // null if it belongs to none
    int ordinal;      // of its device
};

// A driver that had to guess would take freed memory for the host's, and touch it.
enum class Direction : std::uint8_t { to_host, to_device, between_devices };

// Runs of equal length, at equal distances.
template <class Byte>
struct Rows {
    Byte* start;
    std::size_t pitch;
};

// Copies that run in order, beside the program's kernels, with some events and some pinned memory.
// One thread at a time uses it.
class Stream : NonMovable {
public:
    // No pitch may be longer.
    static constexpr std::size_t longest_pitch = INT32_MAX;

    virtual ~Stream() = default;

    virtual MutableBytes pinned() const = 0;
    // False once the program has reset or destroyed the context. It must then not be used.
    virtual bool is_alive() const noexcept = 0;

    virtual void copy(Direction direction, std::byte* to, const std::byte* from,
                      std::size_t size) = 0;
    virtual void copy(Direction direction, Rows<std::byte> to, Rows<const std::byte> from,
                      std::size_t width, std::size_t height) = 0;
    virtual void clear(MutableBytes on_device) = 0;
    virtual void record(std::size_t event) = 0;
    // Each waits for copies: those before the event was recorded, or all.
    virtual void await(std::size_t event) = 0;
    virtual void synchronize() = 0;
};

class Context : NonMovable {
public:
    virtual ~Context() = default;

    virtual std::unique_ptr<Stream> open_stream(std::size_t events, std::size_t pinned_size) = 0;

    // From now on the program's own blocking copies into it have landed when they return.
    virtual void make_copies_synchronous(const void* address) noexcept = 0;

    virtual IpcHandle export_allocation(const Allocation& allocation) = 0;
    // EBUSY and ENOMEM mean that it may work once other imports are closed.
    virtual MutableBytes open_import(const IpcHandle& handle) = 0;
    virtual void close_import(MutableBytes memory) noexcept = 0;
};

// It stays loaded, and is never destroyed.
class Driver {
public:
    virtual std::string description() const = 0;
    // Empty for an address that it does not know.
    virtual std::optional<Allocation> allocation_at(const void* address) const = 0;
    virtual std::unique_ptr<Context> context_of(const Allocation& allocation) const = 0;

protected:
    ~Driver() = default;
};

} // namespace weft::device
