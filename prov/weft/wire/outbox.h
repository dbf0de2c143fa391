// The part of the stream to one peer that has been written and not yet released.
//
//     released <= sent <= end
//
// The engine appends at the end; a link gathers what is unsent. On a link that can lose bytes,
// those sent stay here until the peer acknowledges them.
#pragma once

#include "base/non_movable.h"
#include "base/pool.h"
#include "mem/cursor.h"
#include "wire/frame.h"

namespace weft {

class Outbox : NonMovable {
public:
    // Bytes that were copied in, then perhaps a run of the application's own memory, or part of a
    // generic datatype.
    struct Block {
        Block* next = nullptr;
        std::size_t used = 0;
        Bytes borrowed;
        Cursor unpacked;
        const void* lender = nullptr;
        std::unique_ptr<std::byte[]> adopted; // what `borrowed` points to, once it is packed
        std::array<std::byte, 4_KiB - 80> bytes;

        std::size_t size() const { return used + borrowed.size() + unpacked.remaining(); }
    };

    explicit Outbox(Pool<Block>& pool) : pool_(pool) {}
    ~Outbox() { reset(); }

    StreamPosition end() const { return end_; }
    StreamPosition sent() const { return end_ - unsent_; }
    StreamPosition released() const { return end_ - held_; }
    std::size_t unsent() const { return unsent_; }
    // How much has yet to be sent before `position`.
    std::size_t unsent_before(StreamPosition position) const
    {
        return position - std::min(position, sent());
    }
    // What a link may take now.
    std::size_t sendable() const { return std::min(unsent_, unsent_before(withheld_from_)); }
    std::size_t blocks() const { return blocks_; }
    std::size_t blocks_in_pool() const { return pool_.in_use(); }

    // Each appends a whole frame, or throws and appends nothing. So a body on a device must have
    // been loaded if it is to be copied.
    void append(Bytes header, Cursor body = {});
    // The body's memory must stay until it has been released, or its lender has taken it back.
    void append_borrowing(Bytes header, Cursor body, const void* lender = nullptr);
    // Copies what is still borrowed from that lender.
    void stop_borrowing(const void* lender);

    // Links get nothing from the first unsent byte that is borrowed on. Returns its position.
    StreamPosition withhold_borrowed();

    // After this, appends that copy `size` bytes in all and borrow one body cannot throw.
    void reserve(std::size_t size) { pool_.reserve(size / sizeof(Block::bytes) + iov_limit + 3); }

    // Accounts for bytes that went straight to a lossless link while nothing was held.
    void bypass(std::size_t size) { end_ += size; }

    // Describes as much of what is sendable as `storage` has room for, up to the first generic
    // datatype.
    BufferView gather(std::span<iovec> storage) const;

    // A link with memory of its own takes a generic datatype as it is. This is empty unless one is
    // next.
    bool has_generic() const { return generic_ > 0; }
    Cursor unsent_generic() const;
    // For any other link: lets gather() describe the next `size` bytes, by copying.
    void pack_ahead(std::size_t size);

    void mark_sent(std::size_t size);
    // `position` must lie between released() and sent().
    void release(StreamPosition position);
    // Releases up to `position`, and makes all that follows it unsent again.
    void rewind(StreamPosition position);
    // Drops everything, and starts the stream again at position 0.
    void reset();

private:
    Block& block_with_room(std::size_t room);
    Block& insert_after(Block& block);
    void grow(std::size_t size);
    void copy_into_blocks(Block& block);
    void pack(Block& block, std::size_t most);

    StreamPosition end_ = 0;
    StreamPosition withheld_from_ = UINT64_MAX;
    std::size_t unsent_ = 0;
    std::size_t held_ = 0;
    std::size_t blocks_ = 0;
    std::size_t generic_ = 0; // blocks that have some
    Block* oldest_ = nullptr;
    Block* sending_ = nullptr;
    Block* newest_ = nullptr;
    std::size_t released_in_oldest_ = 0;
    std::size_t sent_in_sending_ = 0;
    Pool<Block>& pool_;
};

} // namespace weft
