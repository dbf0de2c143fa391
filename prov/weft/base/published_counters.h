#pragma once

#include <memory>

#include "base/counters.h"
#include "base/mapping.h"

namespace weft {

// Owns an endpoint's counters page.
class PublishedCounters {
public:
    explicit PublishedCounters(std::uint64_t endpoint_id, std::uint32_t context = 0);

    void set_endpoint_id(std::uint64_t id) const { memory_.as<CountersPage>()->endpoint_id = id; }

    LinkCounters& operator[](LinkKind link) const { return (*memory_.as<CountersPage>())[link]; }

    // One line at level info for each link that was used.
    void log() const;

private:
    Fd file_;
    Mapping memory_;
};

} // namespace weft
