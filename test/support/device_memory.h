// Memory on device 0 of whichever CUDA driver is loaded: a GPU's, or the stand-in.
#pragma once

#include "cuda.h"
#include "payload.h"

namespace weft::test {

void check_cuda(CUresult result, Where where = {});

// Makes a context current while it lives: by default the primary one. A test's threads have none
// otherwise, so weft cannot lean on one.
class InContext {
public:
    explicit InContext(CUcontext context = nullptr);
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;
    ~InContext();
};

enum class Allocator { plain, pooled, virtual_memory, managed, pinned_host };

class DeviceMemory {
public:
    explicit DeviceMemory(ByteView contents, Allocator allocator = Allocator::plain,
                          CUcontext context = nullptr);
    DeviceMemory(const DeviceMemory&) = delete;
    DeviceMemory& operator=(const DeviceMemory&) = delete;
    ~DeviceMemory() { free(); }

    // The processor must not follow it.
    std::uint8_t* data() const { return reinterpret_cast<std::uint8_t*>(start_); }
    CUdeviceptr address() const { return start_; }
    std::size_t size() const { return size_; }

    // As a kernel that started now would: neither waits for weft's streams.
    Bytes read(std::size_t most = SIZE_MAX) const;
    void write(ByteView bytes, std::size_t offset = 0) const;

    // Its address stays readable through data().
    void free();
    // For one that a reset of the device has taken.
    void forget() { is_allocated_ = false; }

private:
    CUdeviceptr start_ = 0;
    std::size_t size_;
    Allocator allocator_;
    CUcontext context_;
    bool is_allocated_ = true;
};

} // namespace weft::test
