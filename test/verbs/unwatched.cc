// Memory that weft cannot watch. A region promises that it stays mapped, and so can be pinned.
#include "recorded.h"

#include <rdma/fi_tagged.h>
#include <sys/syscall.h>

namespace weft::test {
namespace {

constexpr std::uint64_t local_rights = FI_SEND | FI_RECV | FI_READ | FI_WRITE;

void check_stopped_target_with(int mapping_flags)
{
    static constexpr std::array<std::size_t, 3> sizes{8, lent_sized, zero_copy_sized};
    Process target{[&](const Channel& parent) {
        const Pages pages{zero_copy_sized};
        map_over(pages.bytes, mapping_flags);
        Endpoint endpoint{with_rma};
        const fi_addr_t peer = connect(endpoint, parent);
        const auto region = region_around(endpoint, pages.bytes, remote_rights);
        announce({peer, 0, fi_mr_key(region.get())}, parent);
        parent.await();
        check_pattern(pages.bytes, sizes.back());
    }};
    Endpoint endpoint{with_rma};
    const Place place = learn_window(connect(endpoint, target), target);
    succeeds(write(endpoint, place, 8));

    target.stop();
    for (const std::size_t size : sizes) {
        const Note note{"size", size};
        succeeds(write(endpoint, place, size, {.seed = size}));
        const Op& fetched = read(endpoint, place, size);
        succeeds(fetched);
        check_pattern(fetched.buffer, size);
    }
    target.resume();
    target.signal();
    target.join();
    check_stayed_on_verbs(endpoint);
}

// An endpoint's buffer, whose calls pass the descriptor of a region around it.
struct Described {
    Buffer part(std::size_t size) const { return pages.bytes.subspan(page_size + 5, size); }
    void* descriptor() const { return fi_mr_desc(region.get()); }

    Endpoint& endpoint;
    Pages pages{MiB + 2 * page_size};
    Owned<fid_mr> region = region_around(endpoint, pages.bytes, local_rights);
};

void pass_described(const Described& from, const Described& to, fi_addr_t peer, std::size_t size,
                    std::uint64_t seed)
{
    Op& send = from.endpoint.outgoing(0);
    Op& receive = to.endpoint.incoming(0);
    fill(from.part(size), seed);
    CHECK_EQ(fi_trecv(to.endpoint.ep(), to.part(size).data(), size, to.descriptor(), FI_ADDR_UNSPEC,
                      0, 0, &receive),
             0);
    post([&] {
        return fi_tsend(from.endpoint.ep(), from.part(size).data(), size, from.descriptor(), peer,
                        0, &send);
    });
    succeeds(send);
    succeeds(receive);
    check_pattern(to.part(size), seed);
}

void put_and_get_described(const Described& local, Place place, std::size_t size,
                           std::uint64_t seed)
{
    const Buffer part = local.part(size);
    const auto access = [&](auto call) {
        Op& op = local.endpoint.outgoing(0);
        post([&] {
            return call(local.endpoint.ep(), part.data(), size, local.descriptor(), place.peer,
                        place.address, place.key, &op);
        });
        succeeds(op);
    };
    fill(part, seed);
    access(fi_write);
    std::memset(part.data(), 0, size);
    access(fi_read);
    check_pattern(part, seed);
}

} // namespace

TEST(a_stopped_target_is_read_and_written_where_userfaultfd_is_denied)
{
    use_verbs();
    deny_system_call(SYS_userfaultfd);
    check_stopped_target_with(MAP_PRIVATE | MAP_ANONYMOUS);
}

TEST(a_stopped_target_is_read_and_written_in_shared_memory)
{
    use_verbs();
    check_stopped_target_with(MAP_SHARED | MAP_ANONYMOUS);
}

TEST(descriptors_save_every_registration_where_userfaultfd_is_denied)
{
    const RecordedRail rail;
    deny_system_call(SYS_userfaultfd);
    WarmPair pair;
    const Described of_a{pair.a};
    const Described of_b{pair.b};
    const Window window{pair.b, B, MiB};
    await_direct_access(pair.a, window.at());
    std::uint64_t seed = 0;
    const auto use_every_way = [&](std::size_t size) {
        pass_described(of_a, of_b, B, size, ++seed);
        pass_described(of_b, of_a, A, size, ++seed);
        put_and_get_described(of_a, window.at(), size, ++seed);
    };
    const auto copied = [&] {
        return on_verbs(pair.a, Counter::copied_bytes) + on_verbs(pair.b, Counter::copied_bytes);
    };
    use_every_way(lent_sized);

    const std::size_t registrations = shim::record().registrations.size();
    for (int round = 0; round < (soaking() ? 20 : 1); ++round) {
        for (const std::size_t size : {lent_sized, MiB}) {
            const Note note{"size", size};
            const std::uint64_t before = copied();
            use_every_way(size);
            CHECK_EQ(shim::record().registrations.size(), registrations);
            CHECK_LT(copied() - before, 4 * KiB);
        }
    }
}

TEST(without_a_descriptor_a_remapped_buffer_sends_its_new_bytes_past_a_stale_region)
{
    const RecordedRail rail;
    deny_system_call(SYS_userfaultfd);
    VerbsPair pair;
    const Described of_a{pair.a};
    const Described of_b{pair.b};
    pass_described(of_a, of_b, B, zero_copy_sized, 0x01d);
    for (const std::size_t size : {lent_sized, zero_copy_sized}) {
        const Note note{"size", size};
        unmap_and_map_again(of_a.pages.bytes);
        pair.send_from(of_a.part(size));
        pair.receive_into(of_a.part(size));
    }
}

} // namespace weft::test
