// The addresses by which adapters know registered memory. Soft-RoCE takes any, so these cases look
// at what is asked for.
#include "fixture.h"
#include "shim/shim.h"

namespace weft::test {
namespace {

std::uint64_t address_bits_changed_for(const std::string& vendor)
{
    shim::pretend("record,vendor=" + vendor);
    use_verbs();
    VerbsPair pair;
    const Window window{pair.b, B, 8};
    await_direct_access(pair.a, window.at());
    const Pages source{zero_copy_sized};
    pair.send_from(source.bytes);
    CHECK_GT(on_verbs(pair.a, Counter::registrations), 0);
    std::uint64_t changed = 0;
    for (const shim::Registration& one : shim::record().registrations)
        changed |= one.address ^ one.start;
    return changed;
}

} // namespace

TEST(a_secret_address_keeps_its_offset_within_the_largest_page_of_mlx4)
{
    const std::uint64_t changed = address_bits_changed_for("0x02c9");
    CHECK_EQ(changed % (std::uint64_t{2} * GiB), 0);
    CHECK_NE(changed, 0);
}

TEST(pvrdma_is_given_real_addresses)
{
    CHECK_EQ(address_bits_changed_for("0x15ad"), 0);
}

} // namespace weft::test
