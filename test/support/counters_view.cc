#include "counters_view.h"

#include "check.h"
#include "process.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <mutex>

namespace weft::test {
namespace {

std::mutex one_opening_at_a_time;

using Tally = std::array<std::atomic<std::uint64_t>, link_names.size()>;
Tally* tally = nullptr; // Shared with child processes.

std::vector<int> counters_descriptors()
{
    return open_descriptors(std::string{"/memfd:"} + counters_file_name);
}

} // namespace

CountersView::CountersView(const std::function<void()>& open_endpoint)
{
    const std::scoped_lock lock{one_opening_at_a_time};
    const std::vector<int> before = counters_descriptors();
    open_endpoint();
    std::vector<int> added = counters_descriptors();
    std::erase_if(added, [&](int fd) { return std::count(before.begin(), before.end(), fd) != 0; });
    CHECK_EQ(added.size(), 1);

    void* mapping = mmap(nullptr, sizeof(CountersPage), PROT_READ, MAP_SHARED, added[0], 0);
    CHECK_NE(mapping, MAP_FAILED);
    page_ = static_cast<const CountersPage*>(mapping);
}

CountersView::~CountersView()
{
    for (std::size_t link = 0; tally != nullptr && link < tally->size(); ++link) {
        const LinkCounters& counters = page_->links[link];
        (*tally)[link] += counters[Counter::messages_sent] + counters[Counter::messages_received];
    }
    munmap(const_cast<CountersPage*>(page_), sizeof(CountersPage));
}

std::uint64_t CountersView::on(LinkKind link, Counter which) const
{
    // The endpoint's background thread may be writing.
    return __atomic_load_n(&(*page_)[link].values[static_cast<std::size_t>(which)],
                           __ATOMIC_RELAXED);
}

std::uint64_t CountersView::total(Counter which) const
{
    std::uint64_t sum = 0;
    for (std::size_t link = 0; link < link_names.size(); ++link)
        sum += on(static_cast<LinkKind>(link), which);
    return sum;
}

void start_tally()
{
    void* page =
        mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK_NE(page, MAP_FAILED);
    tally = new (page) Tally{};
}

std::uint64_t messages_carried_by(LinkKind link)
{
    return (*tally)[static_cast<std::size_t>(link)];
}

} // namespace weft::test
