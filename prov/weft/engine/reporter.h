// Tells the application how an operation ended: by an entry in a queue, and then on counters.
#pragma once

#include <array>
#include <bit>

#include "engine/completions.h"
#include "engine/counter_value.h"
#include "engine/peer.h"

namespace weft {

// An endpoint's counters, by the kind of operation that they count. Most are null.
class CounterSet {
public:
    static constexpr std::uint64_t kinds =
        FI_READ | FI_WRITE | FI_RECV | FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE;

    // Of the first kind in `flags`.
    CounterValue*& operator[](std::uint64_t flags) { return by_kind_[index_of(flags)]; }
    CounterValue* operator[](std::uint64_t flags) const { return by_kind_[index_of(flags)]; }

private:
    static constexpr int first_bit = std::countr_zero(kinds);
    static_assert(kinds >> first_bit == 0b111111);

    static int index_of(std::uint64_t flags) { return std::countr_zero(flags & kinds) - first_bit; }

    std::array<CounterValue*, 6> by_kind_{};
};

// Every `flags` here is the operation's, and an entry's flags say what kind of operation that is.
class Reporter {
public:
    Reporter() = default;
    Reporter(Completions& completions, const CounterSet& counters)
        : completions_(&completions), counters_(&counters)
    {}

    // For the short paths, whose operations no counter counts.
    Completions& queue() const { return *completions_; }

    void succeed(fi_cq_tagged_entry entry, std::uint64_t flags, std::uint64_t size,
                 fi_addr_t source = FI_ADDR_NOTAVAIL) const
    {
        if (flags & op_flag::slow_report) [[unlikely]]
            report(entry, flags, size, source, nullptr);
        else if (flags & FI_COMPLETION)
            completions_->push(entry, source);
    }

    // For what a peer has done here, and that makes no entry.
    void count(std::uint64_t kind, std::uint64_t size) const
    {
        if (CounterValue* counter = (*counters_)[kind])
            counter->count_success(size);
    }

    bool counts(std::uint64_t kind) const { return (*counters_)[kind] != nullptr; }

    void fail(Failure failure, std::uint64_t flags) const
    {
        report(failure.entry, flags, 0, FI_ADDR_NOTAVAIL, &failure);
    }
    // For an operation that was aimed at the peer.
    void fail_toward(Peer& peer, const fi_cq_tagged_entry& entry, std::uint64_t flags, int error,
                     std::string_view cause) const;

private:
    void report(fi_cq_tagged_entry entry, std::uint64_t flags, std::uint64_t size, fi_addr_t source,
                Failure* failure) const;

    Completions* completions_ = nullptr;
    const CounterSet* counters_ = nullptr;
};

} // namespace weft
