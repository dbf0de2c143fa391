// Reads an endpoint's counters page the way an outside program would.
#pragma once

#include "base/counters.h"

#include <functional>
#include <vector>

namespace weft::test {

// As link/registry.cc numbers them, and then the link of contract/unix_link/.
enum class LinkKind : std::uint8_t { self, shm, tcp, verbs, udp, unix_socket };

constexpr std::string_view name_of(LinkKind link)
{
    return std::array{"self", "shm", "tcp", "verbs", "udp", "unix"}[static_cast<std::size_t>(link)];
}

// It locks the pages against reuse, so it also shows what happened during fi_close.
class CountersView {
public:
    // Maps the pages that appear in this process while open_endpoint runs, and adds them up. A
    // plain endpoint has one. Contexts may have one each, or use a page that was there before.
    explicit CountersView(const std::function<void()>& open_endpoint);
    CountersView(const CountersView&) = delete;
    CountersView& operator=(const CountersView&) = delete;
    ~CountersView();

    const page::Page& page() const; // The first.
    std::uint64_t on(LinkKind link, Counter which) const;
    std::uint64_t total(Counter which) const;

private:
    std::uint64_t sum_on(LinkKind link, Counter which) const;

    std::vector<const page::Page*> pages_;
};

// After start_link_totals, each view that ends, in this process or a child, adds the messages that
// its endpoint sent or received, and the one-sided requests that reached it.
void start_link_totals();
std::uint64_t messages_carried_by(LinkKind link);

} // namespace weft::test
