#pragma once

namespace weft {

// The base of a class whose objects can be neither copied nor moved.
class NonMovable {
public:
    NonMovable() = default;
    NonMovable(const NonMovable&) = delete;
    NonMovable& operator=(const NonMovable&) = delete;
};

} // namespace weft
