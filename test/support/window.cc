#include "window.h"
#include "base/fi_compat.h"

#include <rdma/fi_atomic.h>

namespace weft::test {
namespace {

constexpr std::size_t guard_size = 256;
constexpr std::size_t alignment = 64;

std::atomic<std::uint64_t> next_key{0xfedc'ba98'0000'0000}; // All 64 bits matter.

void start(const Endpoint& endpoint, Op& op, Place place, const Envelope& envelope, auto call,
           Where where)
{
    op.mirror.follow();
    const iovec local{op.data(), op.size()};
    const fi_rma_iov remote{place.address, op.size(), place.key};
    const fi_msg_rma msg{&local,  nullptr, 1,   place.peer,
                         &remote, 1,       &op, envelope.data.value_or(0)};
    post([&] { return call(endpoint.ep(), &msg, flags_of(envelope)); }, where);
}

// As weft is given it.
std::uintptr_t address_of(const std::uint8_t* byte)
{
    return reinterpret_cast<std::uintptr_t>(
        runs_on_device() ? Mirror::place_of(byte, Mirror::Use::region).address : byte);
}

std::span<std::uint8_t> middle_of(Bytes& storage, std::size_t size)
{
    const std::size_t to_line = -address_of(storage.data()) % alignment;
    return std::span{storage}.subspan(guard_size + to_line, size);
}

} // namespace

Owned<fid_mr> open_region(const Domain& domain, std::span<const iovec> pieces, std::uint64_t rights,
                          Where where)
{
    std::vector<iovec> mirrored;
    for (const iovec& piece : runs_on_device() ? pieces : std::span<const iovec>{}) {
        if (void* address = Mirror::place_of(piece.iov_base, Mirror::Use::region).address)
            mirrored.push_back({address, piece.iov_len});
    }
    if (!mirrored.empty() && mirrored.size() == pieces.size())
        return domain.open_device_region(mirrored, rights, next_key++);

    fid_mr* region = nullptr;
    if (const int result = fi_mr_regv(domain.domain.get(), pieces.data(), pieces.size(), rights, 0,
                                      next_key++, 0, &region, nullptr))
        fail(std::string{"fi_mr_regv: "} + fi_strerror(-result), where);
    return Owned<fid_mr>{region};
}

Window::Window(const Endpoint& endpoint, fi_addr_t owner, std::size_t size, std::uint64_t rights)
    : storage_{blank(size + 2 * guard_size + alignment)}, bytes_{middle_of(storage_, size)},
      region_{open_region(endpoint.domain(), std::array{iovec{bytes_.data(), size}}, rights)},
      start_{owner, 0, fi_mr_key(mr())}
{
    if (endpoint.domain().info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | compat::mr_basic))
        start_.address = address_of(bytes_.data());
}

void Window::fill(std::uint64_t seed) const
{
    mirror_.reconcile();
    const Bytes contents = pattern(bytes_.size(), seed);
    std::copy(contents.begin(), contents.end(), bytes_.begin());
    mirror_.reconcile();
}

void Window::check_guards(Where where) const
{
    mirror_.reconcile();
    check_blank({storage_.data(), bytes_.data()}, where);
    check_blank({bytes_.data() + bytes_.size(), storage_.data() + storage_.size()}, where);
}

void start_write(const Endpoint& endpoint, Op& op, Place to, const Envelope& envelope, Where where)
{
    start(endpoint, op, to, envelope, fi_writemsg, where);
}

void start_read(const Endpoint& endpoint, Op& op, Place from, const Envelope& envelope, Where where)
{
    start(endpoint, op, from, envelope, fi_readmsg, where);
}

Op& write(Endpoint& endpoint, Place to, std::size_t size, const Envelope& envelope, Where where)
{
    Op& op = endpoint.outgoing(size, envelope.seed);
    start_write(endpoint, op, to, envelope, where);
    return op;
}

Op& read(Endpoint& endpoint, Place from, std::size_t size, const Envelope& envelope, Where where)
{
    Op& op = endpoint.incoming(size);
    start_read(endpoint, op, from, envelope, where);
    return op;
}

Op& fetch_add(Endpoint& endpoint, Place place, fi_op op)
{
    static constexpr std::uint64_t one = 1;
    Op& result = endpoint.incoming(8);
    post([&] {
        return fi_fetch_atomic(endpoint.ep(), &one, 1, nullptr, result.data(), nullptr, place.peer,
                               place.address, place.key, FI_UINT64, op, &result);
    });
    return result;
}

void announce(Place start, const Channel& other)
{
    other.write_value(start);
}

Place learn_window(fi_addr_t peer, const Channel& other)
{
    auto start = other.read_value<Place>();
    start.peer = peer;
    return start;
}

} // namespace weft::test
