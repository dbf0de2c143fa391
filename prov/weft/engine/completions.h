// Finished operations, in order, until the application reads them. Grows rather than drop one.
#pragma once

#include "engine/error_details.h"

#include <rdma/fi_eq.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>

namespace weft {

struct alignas(64) Completion {
    fi_cq_tagged_entry entry; // each other format is a prefix of this one
    fi_addr_t source;
};

struct Failure {
    fi_cq_tagged_entry entry;
    int code; // a positive FI_E* value
    std::size_t overflow = 0;
    std::string text{};
    bool is_text_an_address = false; // as FI_SOURCE_ERR gives one
    ErrorDetails details{};
};

// Where a short path puts an entry: a queue, or the array of the application that is reading one.
template <class T>
concept EntrySink = requires(T& sink, const fi_cq_tagged_entry& entry, fi_addr_t source)
{
    sink.has_room();
    sink.push_into_room(entry, source);
};

class Completions {
public:
    Completions();

    bool has_room() const { return pushed_ - popped_ < limit_; }

    void make_room()
    {
        if (!has_room()) [[unlikely]]
            pass_limit();
    }

    void push(const fi_cq_tagged_entry& entry, fi_addr_t source)
    {
        make_room();
        push_into_room(entry, source);
    }

    [[gnu::always_inline]] void push_into_room(const fi_cq_tagged_entry& entry, fi_addr_t source)
    {
        Completion& completion = ring_[pushed_++ & mask_];
        completion.entry = entry;
        completion.source = source;
    }

    void fail(Failure failure);

    // Asks for one call of `on_ready`, no later than when `count` entries or a failure are unread.
    // It costs other entries nothing: the queue just seems to have no room for that one.
    void watch_for(std::size_t count) { limit_ = std::min(limit_, count - 1); }
    std::function<void()> on_ready = [] {};

    // How many successes come before the first failure.
    std::size_t ready() const { return std::min(pushed_, first_failure_) - popped_; }
    std::size_t unread() const { return pushed_ - popped_; }
    std::size_t read_count() const { return popped_; }
    // Entries are numbered in order.
    std::size_t next_number() const { return pushed_; }
    bool is_unread(std::size_t number) const { return number >= popped_ && number < pushed_; }
    const Completion& pop() { return ring_[popped_++ & mask_]; }

    // Whether a backlog has made it large, and giving that memory back once the backlog is gone.
    bool is_large() const { return mask_ >= large_capacity; }
    void trim();

    bool is_empty() const { return pushed_ == popped_ && !has_failure(); }
    bool has_failure() const { return first_failure_ != none; }
    // Empty unless a failure is next.
    std::optional<Failure> pop_failure();

private:
    static constexpr std::size_t none = SIZE_MAX;
    static constexpr std::size_t large_capacity = 1 << 16;

    struct PlacedFailure {
        std::size_t after; // this many successes
        Failure failure;
    };

    void pass_limit();
    void resize(std::size_t capacity);

    std::size_t mask_ = 255;
    std::size_t limit_ = mask_ + 1; // lower while it is watched
    std::unique_ptr<Completion[]> ring_;
    std::size_t pushed_ = 0;
    std::size_t popped_ = 0;
    std::size_t first_failure_ = none;
    std::deque<PlacedFailure> failures_;
};

} // namespace weft
