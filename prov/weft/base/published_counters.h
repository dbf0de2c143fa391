#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "base/counters.h"
#include "base/non_movable.h"

namespace weft {

// Owns an endpoint's counters page. A reader can write to that too, so nothing in it is trusted.
class PublishedCounters {
public:
    // One peer's counters on each link that it has used. Destroying them adds them to the links'.
    class Rows : NonMovable {
    public:
        ~Rows()
        {
            for_each([&](page::Row& row) { owner_->close_row(row); });
        }

        // Null if it has none on that link, and there is no room for another.
        page::Row* open(PublishedCounters& owner, LinkId link) noexcept;
        // Replaces those that it has shown, as far as the page has room.
        void show_paths(LinkId link, std::span<page::Path> paths) const;
        void hide_paths() const noexcept
        {
            for (const std::uint16_t number : numbers_) {
                if (number != 0)
                    owner_->replace_paths(number - 1, {});
            }
        }
        void for_each(auto visit) const
        {
            for (const std::uint16_t number : numbers_) {
                if (number != 0)
                    visit(owner_->page_.rows[number - 1]);
            }
        }

    private:
        PublishedCounters* owner_ = nullptr;
        std::array<std::uint16_t, page::most_links> numbers_{}; // each row's index plus one
    };

    explicit PublishedCounters(std::uint64_t endpoint_id, std::uint32_t context = 0);
    ~PublishedCounters();

    void set_endpoint_id(std::uint64_t id) const { header().endpoint_id = id; }

    // For what concerns no peer that has a row.
    LinkCounters& operator[](LinkId link) const
    {
        return header().links[static_cast<std::size_t>(link)];
    }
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
    page::Row* open_row(LinkId link) noexcept;
    void close_row(page::Row& row) noexcept;
    void replace_paths(std::uint32_t row, std::span<page::Path> paths) noexcept;
    void next_generation() { std::atomic_ref{header().generation} = ++generation_; }

    std::unique_ptr<Memory> memory_;
    page::Page& page_;
    std::uint32_t generation_ = 0;
    std::uint32_t row_count_ = 0;
    std::uint32_t path_count_ = 0;
    std::vector<page::Row*> free_rows_;
};

} // namespace weft
