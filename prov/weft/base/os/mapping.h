// Mapped memory: private, or shared through a memfd that leaves nothing behind.
#pragma once

#include <cstddef>
#include <utility>

#include "base/error.h"
#include "base/os/fd.h"

namespace weft {

// ulimit -f holds for a memfd too, and the kernel answers a larger one with SIGXFSZ.
std::size_t largest_file_size();
// Says that `what` does not fit.
Error file_size_error(std::string_view what, std::size_t size);

// A file of zeros whose size can never change, so that no mapping of it can raise SIGBUS.
Fd make_sealed_file(const char* name, std::size_t size);

class Mapping {
public:
    Mapping() = default;
    // Throws unless `file` is sealed at exactly `size`: it may have come from a peer.
    Mapping(const Fd& file, std::size_t size);
    Mapping(Mapping&& other) noexcept { swap(other); }
    Mapping& operator=(Mapping other) noexcept
    {
        swap(other);
        return *this;
    }
    ~Mapping();

    // Of a file that this process has sealed itself.
    static Mapping part_of(const Fd& file, std::size_t offset, std::size_t size);

    // Zeros that a device will be given, and a forked child will not.
    static Mapping for_devices(std::size_t size);

    // Makes or extends a private mapping, which may move.
    void grow_private(std::size_t size);

    std::size_t size() const { return size_; }

    template <class T>
    T* as() const
    {
        return static_cast<T*>(address_);
    }

private:
    void swap(Mapping& other) noexcept
    {
        std::swap(address_, other.address_);
        std::swap(size_, other.size_);
    }

    void* address_ = nullptr;
    std::size_t size_ = 0;
};

// Zeros that this process needs in any case, and that others can map if ulimit -f allows a file.
struct ShareableMemory {
    ShareableMemory(const char* name, std::size_t size)
    {
        if (size > largest_file_size()) {
            mapping.grow_private(size);
        } else {
            file = make_sealed_file(name, size);
            mapping = Mapping{file, size};
        }
    }

    Fd file; // or none
    Mapping mapping;
};

} // namespace weft
