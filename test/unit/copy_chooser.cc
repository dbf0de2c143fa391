// The choice between the two ways of a local payload, on machines that are made up.
#include "link/shm/copy_chooser.h"

#include "support/check.h"

namespace weft::shm {
namespace {

// In nanoseconds for 16 KiB.
struct Machine {
    std::uint32_t each_ring_copy;
    std::uint32_t kernel_copy;
};

constexpr Machine near_cores{500, 1400};
constexpr Machine far_cores{900, 1300};
constexpr Machine slow_ring{2000, 1000};

class Transfers {
public:
    // Returns the percentage of the bytes that the kernel has copied.
    std::size_t run(Machine machine, bool are_cores_busy, std::size_t count = 2000,
                    std::optional<CopyWay> imposed = {})
    {
        std::size_t by_kernel = 0;
        for (std::size_t i = 0; i < count; ++i) {
            const std::size_t share = chooser_.choose(
                size, {machine.each_ring_copy, machine.each_ring_copy, are_cores_busy, imposed});
            const Instant start = now_;
            now_ += std::chrono::nanoseconds{machine.kernel_copy * share / 16_KiB};
            chooser_.on_kernel_copy(start, now_, share);
            by_kernel += share;
        }
        return 100 * by_kernel / (count * size);
    }

private:
    static constexpr std::size_t size = 1_MiB;

    CopyChooser chooser_;
    Instant now_;
};

TEST(the_cheaper_way_carries_nearly_everything)
{
    CHECK_LE(Transfers{}.run(near_cores, false), 1);
    CHECK_LE(Transfers{}.run(near_cores, true), 3);
    CHECK_LE(Transfers{}.run(far_cores, false), 3);
    CHECK_GE(Transfers{}.run(far_cores, true), 95);
    CHECK_GE(Transfers{}.run(slow_ring, false), 95);
}

TEST(the_way_follows_the_work_and_the_machine)
{
    Transfers transfers;
    transfers.run(far_cores, false);
    CHECK_GE(transfers.run(far_cores, true, 50), 85);
    CHECK_LE(transfers.run(far_cores, false, 50), 15);
    // Only a trial can show this one.
    transfers.run({far_cores.each_ring_copy, 400}, false, 600);
    CHECK_GE(transfers.run({far_cores.each_ring_copy, 400}, false), 95);
}

TEST(a_few_slow_copies_do_not_change_the_way)
{
    Transfers transfers;
    transfers.run(near_cores, false, 20); // which leaves the first trial behind
    CHECK_EQ(transfers.run({3 * near_cores.each_ring_copy, near_cores.kernel_copy}, false, 3), 0);
}

TEST(a_way_that_the_other_side_imposes_is_followed)
{
    CHECK_EQ(Transfers{}.run(near_cores, true, 500, CopyWay::kernel), 100);
    CHECK_EQ(Transfers{}.run(slow_ring, true, 500, CopyWay::ring), 0);
}

} // namespace
} // namespace weft::shm
