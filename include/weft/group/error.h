// What every call and every future throws.
#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace weft {
inline namespace v1 {

enum class Cause {
    invalid,     // an argument or a setting is wrong
    mismatch,    // ranks disagree
    duplicate,   // a tensor's name or a rank is taken
    unsupported, // a device, a launcher, or an operation on this type
    too_large,   // past a stated limit
    timeout,     // ranks did not join, or did not submit a tensor
    closed,      // a rank has left in good order
    died,        // a rank is gone without closing
    network,     // a rank cannot be reached
    bad_data,    // bytes do not parse, or a serializer or a reducer has failed
    system,      // libfabric, the launcher or the kernel has refused something
};

class Error : public std::runtime_error {
public:
    Error(Cause cause, const std::string& text, std::vector<int> ranks = {});

    Cause cause() const noexcept { return cause_; }
    // Those that the text blames, in ascending order.
    std::span<const int> ranks() const noexcept { return *ranks_; }

private:
    Cause cause_;
    std::shared_ptr<const std::vector<int>> ranks_; // so that copying cannot throw
};

} // namespace v1
} // namespace weft
