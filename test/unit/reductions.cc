// Each set of instructions has kernels that do what the atomics' reference does.
#include "support/atomic_reference.h"

#include "mem/reductions.h"

namespace weft::test {

TEST(every_kernel_agrees_with_the_reference_at_any_length_and_alignment)
{
    Random random{soak_seed() + 1};
    for (const Instructions instructions : {Instructions::portable, best_instructions()}) {
        for (const Datatype& type : datatypes()) {
            CHECK_EQ(size_of_datatype(type.code), type.size);
            for (int op = FI_MIN; op <= FI_BXOR; ++op) {
                const Note of{"datatype", type.code};
                const Note with{"op", op};
                const Kernel kernel = find_kernel(type.code, op, instructions);
                CHECK_EQ(kernel != nullptr, type.takes(static_cast<fi_op>(op)));
                for (int round = 0; kernel && round < (soaking() ? 1000 : 8); ++round) {
                    const std::size_t size = random.below(300) * type.size;
                    const std::size_t skew = random.below(8);
                    Bytes left(skew + size);
                    Bytes right(skew + size);
                    for (std::size_t at = skew; at < left.size(); at += type.size) {
                        type.draw(random, &left[at]);
                        type.draw(random, &right[at]);
                    }

                    const bool is_in_place = round % 2 == 0;
                    Bytes out = is_in_place ? left : blank(left.size());
                    const auto start = [&](Bytes& bytes) {
                        return reinterpret_cast<std::byte*>(bytes.data() + skew);
                    };
                    kernel(start(out), start(is_in_place ? out : left), start(right), size);
                    for (std::size_t at = skew; at < left.size(); at += type.size) {
                        type.apply(static_cast<fi_op>(op), &left[at], &right[at], &right[at]);
                        CHECK(type.is_same(&out[at], &left[at]));
                    }
                }
            }
        }
    }
}

} // namespace weft::test
