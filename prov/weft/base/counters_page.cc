#include "base/counters_page.h"

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/log.h"
#include "base/os/no_cancel.h"

namespace weft {

// Guarded by the lock that blocks forks. It lasts as long as any of its pages.
struct CountersPage::File : ListHook<>, std::enable_shared_from_this<File> {
    explicit File(std::size_t slots)
        : ListHook{}, fd(make_sealed_file(page::file_name, slots * page::slot_size))
    {
        closed.reserve(slots);
        while (slots > 0)
            free.push_back(--slots * page::slot_size);
        all.push_back(*this);
    }
    ~File() { List<File>::remove(*this); }

    static std::shared_ptr<File> with_free_slot()
    {
        for (File* file = all.front(); file; file = all.after(*file)) {
            // A child must not touch its parent's, even if its fork ran no handler to close them.
            if (!file->fd || file->process != getpid())
                continue;
            file->reclaim();
            if (!file->free.empty())
                return file->shared_from_this();
        }
        const std::size_t slots = std::min(page::most_slots, largest_file_size() / page::slot_size);
        return slots > 0 ? std::make_shared<File>(slots) : nullptr;
    }

    // Frees the memory and the slots of the closed pages that no reader has locked.
    void reclaim()
    {
        const NoCancel no_cancel;
        std::erase_if(closed, [&](std::size_t offset) {
            const auto start = static_cast<off_t>(offset);
            struct flock lock = {F_WRLCK, SEEK_SET, start, page::slot_size, 0};
            if ((fcntl(fd.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK) ||
                fallocate(fd.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start,
                          page::slot_size) != 0)
                return false;
            free.push_back(offset);
            return true;
        });
    }

    static inline List<File> all;

    Fd fd;
    pid_t process = getpid();
    // Offsets of slots. Both have room for all, so closing a page does not allocate.
    std::vector<std::size_t> free;
    std::vector<std::size_t> closed;
};

CountersPage::CountersPage()
{
    const auto no_fork = ForkHandler::block_forks();
    std::shared_ptr<File> file = File::with_free_slot();
    if (!file) {
        log::warn(file_size_error("showing counters to weft_stat", page::slot_size).what());
        mapping_.grow_private(page::slot_size);
        return;
    }
    offset_ = file->free.back();
    mapping_ = Mapping::part_of(file->fd, offset_, page::slot_size);
    file->free.pop_back();
    file_ = std::move(file);
}

CountersPage::~CountersPage()
{
    // First, so that a reader whose lock comes too late for reclaim() finds the page closed.
    std::atomic_ref{get().header.version} = 0;
    const auto no_fork = ForkHandler::block_forks();
    if (const std::shared_ptr<File> file = std::move(file_)) {
        file->closed.push_back(offset_);
        file->reclaim();
    }
}

} // namespace weft
