#include "wire/outbox.h"

namespace weft {
namespace {

constexpr std::size_t block_capacity = sizeof(Outbox::Block::bytes);

} // namespace

Outbox::Block& Outbox::block_with_room(std::size_t room)
{
    if (newest_ && newest_->size() == newest_->used && newest_->used + room <= block_capacity)
        return *newest_;
    Block& block = pool_.make();
    ++blocks_;
    if (newest_)
        newest_->next = &block;
    else
        oldest_ = sending_ = &block;
    newest_ = &block;
    return block;
}

Outbox::Block& Outbox::insert_after(Block& block)
{
    Block& added = pool_.make();
    ++blocks_;
    added.next = std::exchange(block.next, &added);
    if (newest_ == &block)
        newest_ = &added;
    return added;
}

void Outbox::grow(std::size_t size)
{
    end_ += size;
    unsent_ += size;
    held_ += size;
}

void Outbox::append(Bytes header, Cursor body)
{
    const std::size_t size = header.size() + body.remaining();
    pool_.reserve(size / block_capacity + 1);
    for (std::size_t left = size; left > 0;) {
        Block& block = block_with_room(1);
        const MutableBytes room{&block.bytes[block.used],
                                std::min(left, block_capacity - block.used)};
        const std::size_t of_header = std::min(header.size(), room.size());
        copy_bytes(room.data(), header.data(), of_header);
        header = header.subspan(of_header);
        if (of_header < room.size())
            body.read(room.subspan(of_header));
        block.used += room.size();
        left -= room.size();
    }
    grow(size);
}

void Outbox::append_borrowing(Bytes header, Cursor body, const void* lender)
{
    pool_.reserve(iov_limit + 1);
    append(header);
    grow(body.remaining());
    while (body.remaining() > 0) {
        Block& block = block_with_room(0);
        block.lender = lender;
        if (body.is_plain()) {
            block.borrowed = body.next(SIZE_MAX);
        } else {
            block.unpacked = std::exchange(body, {});
            ++generic_;
        }
    }
}

// What is left of the generic datatype goes to a new block, behind this one.
void Outbox::pack(Block& block, std::size_t most)
{
    const std::size_t size = std::min(most, block.unpacked.remaining());
    pool_.reserve(1);
    block.adopted = std::make_unique_for_overwrite<std::byte[]>(size);
    Cursor{block.unpacked}.read({block.adopted.get(), size}); // which may throw
    block.unpacked.skip(size);
    block.borrowed = {block.adopted.get(), size};
    const void* lender = std::exchange(block.lender, nullptr);
    if (block.unpacked.remaining() == 0) {
        --generic_;
        return;
    }

    Block& rest = insert_after(block);
    rest.unpacked = std::exchange(block.unpacked, {});
    rest.lender = lender;
}

void Outbox::pack_ahead(std::size_t size)
{
    size = std::min(size, sendable()) + sent_in_sending_;
    for (Block* block = sending_; block && block->used < size; block = block->next) {
        if (block->unpacked.remaining() > 0)
            pack(*block, size - block->used);
        size -= std::min(size, block->size());
    }
}

Cursor Outbox::unsent_generic() const
{
    if (!sending_ || sent_in_sending_ < sending_->used)
        return {};
    Cursor rest = sending_->unpacked;
    rest.skip(sent_in_sending_ - sending_->used);
    rest.limit_to(sendable());
    return rest;
}

void Outbox::stop_borrowing(const void* lender)
{
    for (Block* block = oldest_; block; block = block->next) {
        if (block->lender == lender && block->unpacked.remaining() > 0)
            pack(*block, SIZE_MAX);
        if (block->lender == lender)
            copy_into_blocks(*block);
    }
    mark_sent(0); // The place in a block may now lie in one of those behind it.
}

void Outbox::copy_into_blocks(Block& block)
{
    pool_.reserve(block.borrowed.size() / block_capacity + 1);
    block.lender = nullptr;
    Block* last = &block;
    for (Bytes rest = std::exchange(block.borrowed, {}); !rest.empty();) {
        Block& copy = insert_after(*last);
        copy.used = std::min(rest.size(), block_capacity);
        copy_bytes(copy.bytes.data(), rest.data(), copy.used);
        rest = rest.subspan(copy.used);
        last = &copy;
    }
}

StreamPosition Outbox::withhold_borrowed()
{
    StreamPosition start = sent() - sent_in_sending_;
    for (const Block* block = sending_; block; start += block->size(), block = block->next) {
        if (block->size() > block->used && start + block->size() > sent())
            return withheld_from_ = std::max(sent(), start + block->used);
    }
    return withheld_from_;
}

BufferView Outbox::gather(std::span<iovec> storage) const
{
    std::size_t count = 0;
    std::size_t size = 0;
    std::size_t to_skip = sent_in_sending_;
    const std::size_t most = sendable();
    for (const Block* block = sending_; block && count < storage.size(); block = block->next) {
        for (Bytes run : {Bytes{block->bytes}.first(block->used), block->borrowed}) {
            const std::size_t skipped = std::min(to_skip, run.size());
            to_skip -= skipped;
            run = run.subspan(skipped, std::min(run.size() - skipped, most - size));
            if (!run.empty() && count < storage.size()) {
                storage[count++] = {const_cast<std::byte*>(run.data()), run.size()};
                size += run.size();
            }
        }
        if (block->unpacked.remaining() > 0)
            break;
    }
    return {storage.first(count), size};
}

void Outbox::mark_sent(std::size_t size)
{
    unsent_ -= size;
    sent_in_sending_ += size;
    // Stay on the newest block, which may still grow.
    while (sending_ && sending_->next && sent_in_sending_ >= sending_->size()) {
        sent_in_sending_ -= sending_->size();
        sending_ = sending_->next;
    }
}

void Outbox::release(StreamPosition position)
{
    const std::size_t size = position - released();
    held_ -= size;
    released_in_oldest_ += size;
    while (oldest_ && released_in_oldest_ >= oldest_->size()) {
        Block& block = *oldest_;
        released_in_oldest_ -= block.size();
        oldest_ = block.next;
        if (sending_ == &block) {
            sent_in_sending_ -= block.size();
            sending_ = block.next;
        }
        if (newest_ == &block)
            newest_ = nullptr;
        generic_ -= block.unpacked.remaining() > 0 ? 1 : 0;
        pool_.destroy(block);
        --blocks_;
    }
}

void Outbox::rewind(StreamPosition position)
{
    release(position);
    unsent_ = held_;
    sending_ = oldest_;
    sent_in_sending_ = released_in_oldest_;
}

void Outbox::reset()
{
    mark_sent(unsent_);
    release(end_);
    end_ = 0;
}

} // namespace weft
