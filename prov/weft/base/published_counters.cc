#include "base/published_counters.h"

#include <fcntl.h>

#include <algorithm>

#include "base/log.h"
#include "base/os/mapping.h"
#include "base/os/no_cancel.h"
#include "base/process_label.h"
#include "base/text.h"

namespace weft {

// The memory of one counters page, zeros at first. The pages of a process share a few memfds, so
// that an endpoint needs no descriptor for its own. <weft/page.h> has the rules for readers.
class PublishedCounters::Memory {
public:
    // If ulimit -f allows no file, the page is private and a warning is logged.
    Memory()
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

    ~Memory()
    {
        // First, so that a reader whose lock comes too late for reclaim() finds the page closed.
        std::atomic_ref{get().header.version} = 0;
        const auto no_fork = ForkHandler::block_forks();
        if (const std::shared_ptr<File> file = std::move(file_)) {
            file->closed.push_back(offset_);
            file->reclaim();
        }
    }

    page::Page& get() const { return *mapping_.as<page::Page>(); }

private:
    // Guarded by the lock that blocks forks. It lasts as long as any of its pages.
    struct File : ListHook<>, std::enable_shared_from_this<File> {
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
                // A child must not touch its parent's, even if no fork handler has closed them.
                if (!file->fd || file->process != getpid())
                    continue;
                file->reclaim();
                if (!file->free.empty())
                    return file->shared_from_this();
            }
            const std::size_t slots =
                std::min(page::most_slots, largest_file_size() / page::slot_size);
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

    std::shared_ptr<File> file_; // null for a private page
    std::size_t offset_ = 0;
    // Not of the whole file, which would count against ulimit -v and be filled by mlockall().
    Mapping mapping_;
};

PublishedCounters::PublishedCounters(std::uint64_t endpoint_id, std::uint32_t context)
    : memory_(std::make_unique<Memory>()), page_(memory_->get())
{
    static std::atomic<std::uint64_t> pages_opened{0};
    header().serial = ++pages_opened;
    header().magic = page::magic;
    header().link_count = link_names.size();
    header().counter_count = counter_names.size();
    header().endpoint_id = endpoint_id;
    header().context = context;
    header().label = label_of_this_process();
    for (std::size_t link = 0; link < link_names.size(); ++link)
        header().link_names[link].assign(link_names[link]);
    for (std::size_t counter = 0; counter < counter_names.size(); ++counter)
        header().counter_names[counter].assign(counter_names[counter]);
    std::atomic_ref{header().version}.store(page::current_version, std::memory_order_release);
}

PublishedCounters::~PublishedCounters() = default;

page::Row* PublishedCounters::Rows::open(PublishedCounters& owner, LinkId link) noexcept
{
    static_assert(page::most_rows < UINT16_MAX);
    owner_ = &owner;
    std::uint16_t& number = numbers_[index_of(link)];
    if (const page::Row* row = number == 0 ? owner.open_row(link) : nullptr)
        number = static_cast<std::uint16_t>(row - owner.page_.rows.data() + 1);
    return number == 0 ? nullptr : &owner.page_.rows[number - 1];
}

page::Row* PublishedCounters::open_row(LinkId link) noexcept
{
    page::Row* row = nullptr;
    if (!free_rows_.empty()) {
        row = free_rows_.back();
        free_rows_.pop_back();
    } else if (row_count_ < page::most_rows) {
        row = &page_.rows[row_count_];
        std::atomic_ref{header().row_count}.store(++row_count_, std::memory_order_release);
    }
    if (row)
        std::atomic_ref{row->link}.store(static_cast<std::uint8_t>(link),
                                         std::memory_order_release);
    return row;
}

void PublishedCounters::close_row(page::Row& row) noexcept
{
    next_generation();
    LinkCounters& sums = header().links[row.link % page::most_links];
    for (std::size_t counter = 0; counter < counter_names.size(); ++counter) {
        // A listener counts strangers there under another lock, and no row has any.
        if (const std::uint64_t count = row.counters[counter]) {
            std::atomic_ref{sums[counter]} += count;
            std::atomic_ref{row.counters[counter]} = 0;
        }
    }
    row.state = page::Row::State::free;
    next_generation();
    try {
        free_rows_.push_back(&row);
    } catch (const std::bad_alloc&) { // Then it stays unused.
    }
}

void PublishedCounters::Rows::show_paths(LinkId link, std::span<page::Path> paths) const
{
    if (const std::uint16_t number = numbers_[index_of(link)]; number != 0)
        owner_->replace_paths(number - 1, paths);
}

void PublishedCounters::replace_paths(std::uint32_t row, std::span<page::Path> paths) noexcept
{
    if (path_count_ == 0 && paths.empty())
        return;
    next_generation();
    auto* end = std::remove_if(page_.paths.begin(), page_.paths.begin() + path_count_,
                               [&](const page::Path& path) { return path.row == row; });
    for (page::Path& path : paths) {
        path.row = row;
        if (end != page_.paths.end())
            *end++ = path;
    }
    header().path_count = path_count_ = static_cast<std::uint32_t>(end - page_.paths.begin());
    next_generation();
}

bool PublishedCounters::are_queues_wanted() const
{
    return std::atomic_ref{header().queues_asked}.load(std::memory_order_relaxed) !=
           header().queues_given;
}

void PublishedCounters::show_queues(const std::function<void(page::Queues&)>& fill) const
{
    const std::uint32_t request = std::atomic_ref{header().queues_asked};
    fill(page_.queues);
    std::atomic_ref{header().queues_given} = request;
}

void PublishedCounters::log() const
{
    for (std::size_t link = 0; link < link_names.size(); ++link) {
        std::string counts;
        bool was_used = false;
        for (std::size_t counter = 0; counter < counter_names.size(); ++counter) {
            const std::uint64_t count =
                total(static_cast<LinkId>(link), static_cast<Counter>(counter));
            counts += concat(" ", counter_names[counter], "=", count);
            was_used |= count != 0;
        }
        if (was_used)
            log::info(concat("endpoint ", hex(header().endpoint_id),
                             header().context ? concat(" context ", header().context) : "",
                             " link ", link_names[link], ":", counts));
    }
}

} // namespace weft
