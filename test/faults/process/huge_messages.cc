// Messages, writes and reads whose length does not fit in 31 or 32 bits.
#include "support/window.h"

#include <rdma/fi_tagged.h>
#include <sys/mman.h>
#include <unistd.h>

namespace weft::test {

namespace {

// A payload repeats this much pattern: a prime number of pages, even of 64 KiB, so that an offset
// that wraps at a power of two reads other bytes.
constexpr std::size_t tile_size = 64 * KiB * 61;
constexpr int patience_seconds = 200;

// Gigabytes of addresses over little memory: tiles share one file's pages, unless told not to.
class Tiles {
public:
    Tiles(std::size_t size, ByteView contents,
          const std::function<bool(std::size_t offset)>& has_own_memory)
        : mapped_{(size / tile_size + 1) * tile_size}, base_{map(nullptr, mapped_, PROT_NONE)}
    {
        const Descriptor file{memfd_create("tile", MFD_CLOEXEC)};
        CHECK_EQ(::write(file.get(), contents.data(), tile_size), tile_size);
        for (std::size_t offset = 0; offset < mapped_; offset += tile_size) {
            if (has_own_memory(offset))
                map(base_ + offset, tile_size, PROT_READ | PROT_WRITE);
            else
                map(base_ + offset, tile_size, PROT_READ | PROT_WRITE, file.get());
        }
    }
    Tiles(const Tiles&) = delete;
    Tiles& operator=(const Tiles&) = delete;
    ~Tiles() { munmap(base_, mapped_); }

    std::uint8_t* data() const { return base_; }

private:
    static std::uint8_t* map(void* at, std::size_t size, int protection, int fd = -1)
    {
        const int kind = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED | MAP_POPULATE;
        void* mapping = mmap(at, size, protection, kind | (at != nullptr ? MAP_FIXED : 0), fd, 0);
        CHECK_NE(mapping, MAP_FAILED);
        return static_cast<std::uint8_t*>(mapping);
    }

    std::size_t mapped_;
    std::uint8_t* base_;
};

void wait_long_for(const Op& op)
{
    wait_until([&] { return op.done(); }, {}, patience_seconds);
}

void send_huge(const Channel& parent, std::size_t size, ByteView tile)
{
    const Tiles payload{size, tile, [](std::size_t) { return false; }};
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, parent);
    Op& send = endpoint.outgoing(0);
    post([&] { return fi_tsend(endpoint.ep(), payload.data(), size, nullptr, peer, 0, &send); });
    wait_long_for(send);
    succeeds(send);
}

// A soak gives every tile its own memory. Other runs do so for one in 16, and for those that
// hold a multiple of 1 GiB, where a narrow integer would wrap.
Tiles blank_tiles(std::size_t size)
{
    const auto has_own_memory = [](std::size_t offset) {
        return soaking() || offset / tile_size % 16 == 0 || (offset + tile_size) % GiB <= tile_size;
    };
    return {size, Bytes(tile_size), has_own_memory};
}

void check_tiles(const Tiles& buffer, std::size_t size, ByteView tile)
{
    for (std::size_t offset = 0; offset < size; offset += tile_size) {
        const Note note{"offset", offset};
        const std::size_t length = std::min(tile_size, size - offset);
        check_same({buffer.data() + offset, length}, tile.first(length));
    }
    const std::size_t behind = tile_size - size % tile_size;
    check_same({buffer.data() + size, behind}, Bytes(behind));
}

void check_huge_message(std::size_t size)
{
    const Bytes tile = pattern(tile_size, size);
    Process sender{[&](const Channel& parent) { send_huge(parent, size, tile); }};
    const Tiles buffer = blank_tiles(size);
    Endpoint endpoint;
    const fi_addr_t peer = connect(endpoint, sender);

    Op& receive = endpoint.incoming(0);
    CHECK_EQ(fi_trecv(endpoint.ep(), buffer.data(), size + 1, nullptr, peer, 0, 0, &receive), 0);
    wait_long_for(receive);
    CHECK_EQ(succeeds(receive).len, size);
    CHECK_EQ(endpoint.counters().total(Counter::bytes_received) / GiB, size / GiB);
    check_tiles(buffer, size, tile);
    sender.join();
}

void check_huge_access(bool is_write)
{
    constexpr std::size_t size = 4 * GiB + 1;
    const Bytes tile = pattern(tile_size, size);
    const Tiles source{size, tile, [](std::size_t) { return false; }};
    const Tiles destination = blank_tiles(size);
    Pair pair{{.caps = one_sided_caps}};
    const iovec exposed{(is_write ? destination : source).data(), size};
    const Owned<fid_mr> region = open_region(pair.b.domain(), {&exposed, 1});
    const std::uint64_t key = fi_mr_key(region.get());

    Op& op = pair.a.incoming(0);
    CHECK_EQ(is_write ? fi_write(pair.a.ep(), source.data(), size, nullptr, B, 0, key, &op)
                      : fi_read(pair.a.ep(), destination.data(), size, nullptr, B, 0, key, &op),
             0);
    wait_long_for(op);
    succeeds(op);
    check_tiles(destination, size, tile);
}

} // namespace

TEST_ON_EACH_LINK_WITHIN(a_message_beyond_2_gib_arrives_whole, patience_seconds)
{
    check_huge_message(2 * GiB + 1);
}

TEST_ON_EACH_LINK_WITHIN(a_message_beyond_4_gib_arrives_whole, patience_seconds)
{
    check_huge_message(4 * GiB + 1);
}

TEST_ON_EACH_LINK_WITHIN(a_write_beyond_4_gib_arrives_whole, patience_seconds)
{
    check_huge_access(true);
}

TEST_ON_EACH_LINK_WITHIN(a_read_beyond_4_gib_arrives_whole, patience_seconds)
{
    check_huge_access(false);
}

} // namespace weft::test
