#include "base/published_counters.h"

#include "base/log.h"
#include "base/text.h"

namespace weft {

PublishedCounters::PublishedCounters(std::uint64_t endpoint_id, std::uint32_t context)
{
    static std::atomic<std::uint64_t> pages_opened{0};
    header().serial = ++pages_opened;
    header().magic = page::magic;
    header().link_count = link_names.size();
    header().counter_count = counter_names.size();
    header().endpoint_id = endpoint_id;
    header().context = context;
    for (std::size_t link = 0; link < link_names.size(); ++link)
        header().link_names[link].assign(link_names[link]);
    for (std::size_t counter = 0; counter < counter_names.size(); ++counter)
        header().counter_names[counter].assign(counter_names[counter]);
    std::atomic_ref{header().version}.store(page::current_version, std::memory_order_release);
}

PublishedCounters::Row PublishedCounters::open_row(LinkId link) noexcept
{
    page::Row* row = nullptr;
    if (!free_rows_.empty()) {
        row = free_rows_.back();
        free_rows_.pop_back();
    } else if (row_count_ < page::most_rows) {
        row = &page().rows[row_count_];
        std::atomic_ref{header().row_count}.store(++row_count_, std::memory_order_release);
    }
    if (row)
        std::atomic_ref{row->link}.store(static_cast<std::uint8_t>(link),
                                         std::memory_order_release);
    return {row, {this}};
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

bool PublishedCounters::are_queues_wanted() const
{
    return std::atomic_ref{header().queues_asked}.load(std::memory_order_relaxed) !=
           header().queues_given;
}

void PublishedCounters::show_queues(const std::function<void(page::Queues&)>& fill) const
{
    const std::uint32_t request = std::atomic_ref{header().queues_asked};
    fill(page().queues);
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
