// Hints for fi_getinfo as people type them, such as tx_attr->inject_size=4k or caps=tagged,rma.
#pragma once

#include "plugin.h"

namespace weft::info {

std::vector<std::string> hint_names();

class Hints {
public:
    // Throws a usage Failure.
    void add(std::string_view assignment);
    [[nodiscard]] bool empty() const { return assignments_.empty(); }

    // Each hint by itself, and then all together.
    [[nodiscard]] Section judge(const Plugin& plugin) const;

private:
    std::vector<std::string> assignments_;
};

} // namespace weft::info
