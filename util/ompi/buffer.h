// MPI's buffers in the forms that weft takes: plain bytes, a device region, a layout, or else a
// packed copy.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "fabric.h"
#include "open_mpi.h"

namespace weft::ompi {

// Whether Open MPI has found a GPU or the like. Only its own packing may touch that memory, and
// weft if it has device memory.
inline bool has_accelerator = false;
// Returns the name of its make.
std::string_view look_for_accelerator();
bool is_on_accelerator(const void* address);

// A buffer as MPI's calls give it.
struct Data {
    Data() = default;
    Data(const void* base, std::size_t count, MPI_Datatype type)
        : base(static_cast<std::byte*>(const_cast<void*>(base))), count(count), type(type)
    {}

    std::size_t size() const { return count * type->super.size; }

    bool is_contiguous() const
    {
        const auto flags = type->super.flags;
        return (flags & OPAL_DATATYPE_FLAG_NO_GAPS) || count == 0 ||
               (count == 1 && (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS));
    }
    bool is_in_host_memory() const
    {
        return !has_accelerator || count == 0 || !is_on_accelerator(first_byte());
    }
    bool is_plain() const { return is_contiguous() && is_in_host_memory(); }
    // For the short paths: it makes no call, and may say no to plain data.
    bool is_surely_plain() const
    {
        return (type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) && !has_accelerator;
    }
    std::byte* first_byte() const { return base + type->super.true_lb; }

    void pack(void* packed) const;
    void unpack(const void* packed, std::size_t size) const;

    std::byte* base = nullptr;
    std::size_t count = 0;
    MPI_Datatype type = MPI_BYTE;
};

struct Range {
    std::uint64_t address;
    std::size_t size;
};

// Where the first `size` bytes lie. This and layout_of() touch no memory, so it may be a peer's.
std::vector<Range> ranges_of(const Data& data, std::size_t size);

struct Strided {
    Handle<fid_weft_layout> layout; // null unless the datatype is like a vector or a subarray
    std::byte* first_element = nullptr;
};

Strided layout_of(const Data& data);

class Buffer {
public:
    enum Use : unsigned { is_read = 1, is_written = 2, may_be_strided = 4, may_be_on_device = 8 };

    Buffer() = default;
    Buffer(const Data& data, unsigned use) { assign(data, use); }

    void assign(const Data& data, unsigned use)
    {
        start_ = data.first_byte();
        size_ = data.size();
        if (!data.is_plain()) [[unlikely]]
            adapt(data, use);
    }

    std::byte* start() const { return start_; }
    std::size_t size() const { return size_; }
    const fid_weft_layout* layout() const { return adapter_ ? adapter_->layout.get() : nullptr; }
    void* descriptor() const
    {
        return adapter_ && adapter_->region ? fi_mr_desc(adapter_->region.get()) : nullptr;
    }

    // Ends its use, in which weft has written this many bytes.
    void release(std::size_t written = 0)
    {
        if (adapter_) [[unlikely]]
            release_adapter(written);
    }

private:
    struct Adapter {
        ~Adapter();

        Handle<fid_weft_layout> layout;
        Handle<fid_mr> region; // of contiguous memory on a device
        std::unique_ptr<std::byte[]> packed;
        Data destination; // of `packed`; it holds a reference to its type
    };

    void adapt(const Data& data, unsigned use);
    void release_adapter(std::size_t written);

    std::byte* start_ = nullptr;
    std::size_t size_ = 0;
    std::unique_ptr<Adapter> adapter_;
};

} // namespace weft::ompi
