// What fi_atomic(3) says that each operation does, written plainly and apart from weft's own code.
#pragma once

#include "payload.h"

#include <rdma/fi_domain.h>

namespace weft::test {

// These came with libfabric 2.
inline constexpr auto float16 = static_cast<fi_datatype>(16);
inline constexpr auto bfloat16 = static_cast<fi_datatype>(17);
inline constexpr auto diff = static_cast<fi_op>(19);

struct Datatype {
    enum class Family { integer, real, complex };

    fi_datatype code;
    Family family;
    std::size_t size;
    std::size_t alignment;
    // A value that is as often special or small as not.
    void (*draw)(Random& random, std::uint8_t* value);
    void (*apply)(fi_op op, std::uint8_t* cell, const std::uint8_t* operand,
                  const std::uint8_t* compare);
    // Every NaN is the same as any other, and padding does not count.
    bool (*is_same)(const std::uint8_t* one, const std::uint8_t* other);

    bool takes(fi_op op) const;
};

std::span<const Datatype> datatypes();

} // namespace weft::test
