#include "counters_view.h"

#include "check.h"
#include "process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>

namespace weft::test {
namespace {

std::mutex one_opening_at_a_time;

using LinkTotals = std::array<std::atomic<std::uint64_t>, page::most_links>;
LinkTotals* link_totals = nullptr; // Shared with child processes.

// Calls `visit` with a file, the offset of a slot in it, and the header of the page that is there.
void for_each_open_page(const std::function<void(int, off_t, const page::Header&)>& visit)
{
    constexpr off_t slot_size = page::slot_size;
    const std::string name = std::string{"/memfd:"} + page::file_name;
    for (const int fd : open_descriptors(name)) {
        // Another thread may close the file meanwhile, and free its descriptor's number.
        const int opened = open(path_of(fd).c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
        if (opened < 0)
            continue;
        const Descriptor file{opened};
        if (!target_of(file.get()).starts_with(name))
            continue;
        for (off_t at = 0; (at = lseek(file.get(), at, SEEK_DATA)) >= 0; at += slot_size) {
            at -= at % slot_size;
            page::Header header{};
            if (pread(file.get(), &header, offsetof(page::Header, links), at) > 0 &&
                header.version != 0)
                visit(file.get(), at, header);
        }
    }
}

} // namespace

CountersView::CountersView(const std::function<void()>& open_endpoint)
{
    const std::scoped_lock lock{one_opening_at_a_time};
    std::uint64_t newest = 0;
    for_each_open_page(
        [&](int, off_t, const page::Header& header) { newest = std::max(newest, header.serial); });
    open_endpoint();
    for_each_open_page([&](int file, off_t slot, const page::Header& header) {
        if (header.serial <= newest)
            return;
        // The mapping keeps the file open, and with it the lock.
        const struct flock keep = {F_RDLCK, SEEK_SET, slot, page::slot_size, 0};
        CHECK_EQ(fcntl(file, F_OFD_SETLK, &keep), 0);
        void* mapping = mmap(nullptr, sizeof(page::Page), PROT_READ, MAP_SHARED, file, slot);
        CHECK_NE(mapping, MAP_FAILED);
        pages_.push_back(static_cast<const page::Page*>(mapping));
    });
    std::ranges::sort(pages_, {}, [](const page::Page* mapped) { return mapped->header.serial; });
}

CountersView::~CountersView()
{
    for (std::size_t link = 0; link_totals != nullptr && link < link_totals->size(); ++link) {
        for (const Counter carried :
             {Counter::messages_sent, Counter::messages_received, Counter::served, Counter::denied})
            (*link_totals)[link] += sum_on(static_cast<LinkKind>(link), carried);
    }
    for (const page::Page* mapped : pages_)
        munmap(const_cast<page::Page*>(mapped), sizeof(page::Page));
}

const page::Page& CountersView::page() const
{
    CHECK(!pages_.empty());
    return *pages_.front();
}

std::uint64_t CountersView::on(LinkKind link, Counter which) const
{
    CHECK(!pages_.empty());
    return sum_on(link, which);
}

std::uint64_t CountersView::sum_on(LinkKind link, Counter which) const
{
    std::uint64_t sum = 0;
    for (const page::Page* mapped : pages_) { // The endpoint's background thread may be writing.
        const auto generation = [&] {
            return __atomic_load_n(&mapped->header.generation, __ATOMIC_ACQUIRE);
        };
        std::uint32_t before = 0;
        std::uint64_t total = 0;
        do {
            before = generation();
            total = total_in(*mapped, static_cast<LinkId>(link), which);
        } while (before % 2 != 0 || generation() != before);
        sum += total;
    }
    return sum;
}

std::uint64_t CountersView::total(Counter which) const
{
    std::uint64_t sum = 0;
    for (std::size_t link = 0; link < page::most_links; ++link)
        sum += on(static_cast<LinkKind>(link), which);
    return sum;
}

void start_link_totals()
{
    void* page = mmap(nullptr, sizeof(LinkTotals), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK_NE(page, MAP_FAILED);
    link_totals = new (page) LinkTotals{};
}

std::uint64_t messages_carried_by(LinkKind link)
{
    return (*link_totals)[static_cast<std::size_t>(link)];
}

} // namespace weft::test
