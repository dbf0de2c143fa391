#include "counters_view.h"

#include "check.h"
#include "process.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <mutex>

namespace weft::test {
namespace {

std::mutex one_opening_at_a_time;

using Tally = std::array<std::atomic<std::uint64_t>, link_names.size()>;
Tally* tally = nullptr; // Shared with child processes.

// Known by inode, since another thread may close a page meanwhile and free its descriptor's number.
struct PageFile {
    int fd;
    ino_t inode;

    bool operator==(const PageFile& other) const { return inode == other.inode; }
};

std::vector<PageFile> page_files()
{
    const std::string name = std::string{"/memfd:"} + page::file_name;
    std::vector<PageFile> files;
    for (const int fd : open_descriptors(name)) {
        struct stat status {};
        if (stat(path_of(fd).c_str(), &status) == 0 && target_of(fd).starts_with(name))
            files.push_back({fd, status.st_ino});
    }
    return files;
}

} // namespace

CountersView::CountersView(const std::function<void()>& open_endpoint)
{
    const std::scoped_lock lock{one_opening_at_a_time};
    const std::vector<PageFile> before = page_files();
    open_endpoint();
    std::vector<PageFile> added = page_files();
    for (const PageFile& old : before)
        std::erase(added, old);
    for (const PageFile& file : added) {
        void* mapping = mmap(nullptr, sizeof(page::Page), PROT_READ, MAP_SHARED, file.fd, 0);
        CHECK_NE(mapping, MAP_FAILED);
        pages_.push_back(static_cast<const page::Page*>(mapping));
    }
}

CountersView::~CountersView()
{
    for (std::size_t link = 0; tally != nullptr && link < tally->size(); ++link) {
        for (const Counter carried :
             {Counter::messages_sent, Counter::messages_received, Counter::served, Counter::denied})
            (*tally)[link] += sum_on(static_cast<LinkKind>(link), carried);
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
            total = total_in(*mapped, link, which);
        } while (before % 2 != 0 || generation() != before);
        sum += total;
    }
    return sum;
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
