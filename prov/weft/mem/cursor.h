// User memory, and the one cursor through which it is read and written.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "base/bytes.h"
#include "mem/generic_datatype.h"

namespace weft {

inline constexpr std::size_t iov_limit = 8;

// Memory that a caller describes for the length of one call. `size` is the sum of the pieces.
struct BufferView {
    static BufferView of(GenericDatatype& generic, std::size_t size)
    {
        return {{}, size, &generic};
    }

    std::span<const iovec> pieces;
    std::size_t size = 0;
    GenericDatatype* generic = nullptr; // in place of pieces; it lasts as long as the operation
};

// One run of the application's memory.
struct UserBuffer {
    Bytes bytes;
    bool has_descriptor; // The caller has vouched that it is in an open region.
};

// A BufferView that outlives the call.
class Buffer {
public:
    explicit Buffer(BufferView view)
        : size_(view.size), count_(view.pieces.size()), generic_(view.generic)
    {
        // Word by word: one wide load of what two stores have just written would wait for them.
        pieces_[0].iov_base = count_ > 0 ? view.pieces[0].iov_base : nullptr;
        pieces_[0].iov_len = count_ > 0 ? view.pieces[0].iov_len : 0;
        for (std::size_t i = 1; i < count_; ++i)
            pieces_[i] = view.pieces[i];
    }

    std::size_t size() const { return size_; }
    BufferView view() const { return {{pieces_.data(), count_}, size_, generic_}; }

    MutableBytes first_piece() const
    {
        return {static_cast<std::byte*>(pieces_[0].iov_base), pieces_[0].iov_len};
    }

    // For a buffer of one piece.
    void drop_front(std::size_t size)
    {
        pieces_[0] = {first_piece().data() + size, size_ - size};
        size_ -= size;
    }

private:
    std::size_t size_;
    std::size_t count_;
    GenericDatatype* generic_;
    std::array<iovec, iov_limit> pieces_;
};

// A position in a buffer. The list of pieces must outlive it.
class Cursor {
public:
    Cursor() = default;
    explicit Cursor(BufferView view)
        : piece_(view.pieces.data()), generic_(view.generic), remaining_(view.size)
    {}

    std::size_t remaining() const { return remaining_; }
    void limit_to(std::size_t size) { remaining_ = std::min(remaining_, size); }

    // Whether its bytes have addresses, as next() and advance() need.
    bool is_plain() const { return !generic_; }

    // Empty unless the rest is contiguous on a device.
    DeviceRun device_run() const
    {
        const DeviceRun whole = generic_ ? generic_->device_run() : DeviceRun{};
        return whole ? DeviceRun{whole.device, whole.start + offset_} : whole;
    }

    // Takes the next contiguous run, of at most `most` bytes. Empty only at the end.
    MutableBytes next(std::size_t most)
    {
        if (remaining_ == 0)
            return {};
        while (offset_ == piece_->iov_len) {
            ++piece_;
            offset_ = 0;
        }
        const std::size_t size = std::min({most, remaining_, piece_->iov_len - offset_});
        const MutableBytes run{static_cast<std::byte*>(piece_->iov_base) + offset_, size};
        offset_ += size;
        remaining_ -= size;
        return run;
    }

    // Calls `visit` with each run of the next `size` bytes, or of as many as remain.
    template <class Visit>
    void advance(std::size_t size, Visit visit)
    {
        for (size = std::min(size, remaining_); size > 0;) {
            const MutableBytes run = next(size);
            visit(run);
            size -= run.size();
        }
    }

    void skip(std::size_t size)
    {
        if (generic_)
            take_from_generic(size);
        else
            advance(size, [](MutableBytes) {});
    }

    // What does not fit is dropped.
    void write(Bytes bytes)
    {
        if (generic_) [[unlikely]] {
            const auto [offset, size] = take_from_generic(bytes.size());
            return generic_->write(offset, bytes.first(size));
        }
        advance(bytes.size(), [this, from = bytes.data()](MutableBytes run) mutable {
            // The rest would push it out of the caches anyway.
            if (remaining_ >= 2_MiB && run.size() >= least_long_copy) [[unlikely]]
                copy_around_caches(run.data(), from, run.size());
            else
                copy_bytes(run.data(), from, run.size());
            from += run.size();
        });
    }

    void read(MutableBytes bytes)
    {
        if (generic_) [[unlikely]] {
            const auto [offset, size] = take_from_generic(bytes.size());
            return generic_->read(offset, bytes.first(size));
        }
        advance(bytes.size(), [to = bytes.data()](MutableBytes run) mutable {
            copy_bytes(to, run.data(), run.size());
            to += run.size();
        });
    }

    // Describes up to the next `size` bytes, or as many as `storage` has room for, without moving.
    // That is none of a generic datatype.
    BufferView peek(std::size_t size, std::span<iovec> storage) const
    {
        if (generic_)
            return {};
        std::size_t count = 0;
        Cursor ahead = *this;
        ahead.limit_to(size);
        size = ahead.remaining_;
        while (ahead.remaining_ > 0 && count < storage.size()) {
            const MutableBytes run = ahead.next(SIZE_MAX);
            storage[count++] = {run.data(), run.size()};
        }
        return {storage.first(count), size - ahead.remaining_};
    }

private:
    // Returns the offset and the size.
    std::pair<std::size_t, std::size_t> take_from_generic(std::size_t size)
    {
        size = std::min(size, remaining_);
        remaining_ -= size;
        return {std::exchange(offset_, offset_ + size), size};
    }

    const iovec* piece_ = nullptr;
    GenericDatatype* generic_ = nullptr;
    std::size_t offset_ = 0;
    std::size_t remaining_ = 0;
};

} // namespace weft
