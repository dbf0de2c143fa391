// A key-value store through which ranks can find each other.
#pragma once

#include <optional>
#include <string>

namespace weft {
inline namespace v1 {

// Every rank must see the same keys. What a call throws ends the join, and passes through.
class Store {
public:
    virtual ~Store() = default;

    virtual void set(const std::string& key, const std::string& value) = 0;
    // Does not wait for the key.
    virtual std::optional<std::string> find(const std::string& key) = 0;
};

} // namespace v1
} // namespace weft
