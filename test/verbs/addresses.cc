// The addresses by which adapters know registered memory. Soft-RoCE takes any, so these cases stand
// between weft and libibverbs, and look at what is asked for.
#include "fixture.h"

#include <dlfcn.h>

namespace {

// The start of struct ibv_device_attr, whose header a build may lack.
struct DeviceAttributes {
    std::array<char, 64> firmware;
    std::array<std::uint64_t, 4> guids_and_sizes;
    std::uint32_t vendor_id;
};

std::atomic<std::uint32_t> pretended_vendor{0};
std::atomic<std::uint64_t> changed_address_bits{0}; // in any registration

template <class Function>
Function* in_libibverbs(const char* name)
{
    static void* const library = dlopen("libibverbs.so.1", RTLD_NOW);
    return reinterpret_cast<Function*>(dlsym(library, name));
}

} // namespace

extern "C" [[gnu::visibility("default")]] int ibv_query_device(void* context,
                                                               DeviceAttributes* attributes)
{
    const int error = in_libibverbs<decltype(ibv_query_device)>(__func__)(context, attributes);
    if (pretended_vendor != 0)
        attributes->vendor_id = pretended_vendor;
    return error;
}

extern "C" [[gnu::visibility("default")]] void* ibv_reg_mr_iova2(void* domain, void* start,
                                                                 std::size_t size,
                                                                 std::uint64_t address,
                                                                 unsigned access)
{
    changed_address_bits |= address ^ reinterpret_cast<std::uintptr_t>(start);
    return in_libibverbs<decltype(ibv_reg_mr_iova2)>(__func__)(domain, start, size, address,
                                                               access);
}

namespace weft::test {
namespace {

std::uint64_t address_bits_changed_for(std::uint32_t vendor)
{
    use_verbs();
    pretended_vendor = vendor;
    VerbsPair pair;
    const Window window{pair.b, B, 8};
    await_direct_access(pair.a, window.at());
    const Pages source{zero_copy_sized};
    pair.send_from(source.bytes);
    CHECK_GT(on_verbs(pair.a, Counter::registrations), 0);
    return changed_address_bits;
}

} // namespace

TEST(a_secret_address_keeps_its_offset_within_the_largest_page_of_mlx4)
{
    const std::uint64_t changed = address_bits_changed_for(0x02c9);
    CHECK_EQ(changed % (std::uint64_t{2} * GiB), 0);
    CHECK_NE(changed, 0);
}

TEST(pvrdma_is_given_real_addresses)
{
    CHECK_EQ(address_bits_changed_for(0x15ad), 0);
}

} // namespace weft::test
