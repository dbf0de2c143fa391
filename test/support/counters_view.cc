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
    const std::string name = std::string{"/memfd:"} + counters_file_name;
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
    CHECK_EQ(added.size(), 1);

    void* mapping = mmap(nullptr, sizeof(CountersPage), PROT_READ, MAP_SHARED, added[0].fd, 0);
    CHECK_NE(mapping, MAP_FAILED);
    page_ = static_cast<const CountersPage*>(mapping);
}

CountersView::~CountersView()
{
    for (std::size_t link = 0; tally != nullptr && link < tally->size(); ++link) {
        const LinkCounters& counters = page_->links[link];
        for (const Counter carried :
             {Counter::messages_sent, Counter::messages_received, Counter::served, Counter::denied})
            (*tally)[link] += counters[carried];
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
