#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "base/counters.h"

namespace weft {

// Owns an endpoint's counters page. A reader can write to that too, so nothing in it is trusted.
class PublishedCounters {
    struct RowCloser {
        void operator()(page::Row* row) const { owner->close_row(*row); }

        PublishedCounters* owner;
    };

public:
    // One peer's counters on one link. Destroying it adds them to that link's.
    using Row = std::unique_ptr<page::Row, RowCloser>;

    explicit PublishedCounters(std::uint64_t endpoint_id, std::uint32_t context = 0);
    ~PublishedCounters();

    void set_endpoint_id(std::uint64_t id) const { header().endpoint_id = id; }

    // For what concerns no peer that has a row.
    LinkCounters& operator[](LinkId link) const
    {
        return header().links[static_cast<std::size_t>(link)];
    }
    // Null if there is no room for another.
    Row open_row(LinkId link) noexcept;
    std::uint64_t total(LinkId link, Counter counter) const
    {
        return total_in(page_, link, counter);
    }

    void set_has_queues(bool has_queues) const { header().has_queues = has_queues; }
    // Whether a reader, such as weft_stat --waiting, has asked for show_queues(). Needs no lock.
    bool are_queues_wanted() const;
    void show_queues(const std::function<void(page::Queues&)>& fill) const;

    // One line at level info for each link that was used.
    void log() const;

private:
    class Memory;

    page::Header& header() const { return page_.header; }
    void close_row(page::Row& row) noexcept;
    void next_generation() { std::atomic_ref{header().generation} = ++generation_; }

    std::unique_ptr<Memory> memory_;
    page::Page& page_;
    std::uint32_t generation_ = 0;
    std::uint32_t row_count_ = 0;
    std::vector<page::Row*> free_rows_;
};

} // namespace weft
