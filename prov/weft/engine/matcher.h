// Posted receives and unexpected messages, and finding the oldest of one that matches the other.
//
// Receives that share an ignore mask, and either name a source or do not, are of one kind. Within a
// kind matching is equality of keys, so each kind has a hash of its receives and one of the
// messages. Sequence numbers decide between kinds. Programs use few kinds; receives of any beyond
// `max_kinds` are searched in a list.
#pragma once

#include <array>

#include "base/pool.h"
#include "engine/operations.h"

namespace weft {

struct ReceiveKind {
    std::uint64_t ignore = 0;
    std::uintptr_t source_mask = 0;
    KeyedQueues receives;
    // Filled only when a search needs it, so a kind that is out of use costs messages nothing.
    KeyedQueues messages;
    std::uint64_t indexed_through = 0;

    static std::uintptr_t source_mask_of(const Pattern& pattern)
    {
        return pattern.source ? UINTPTR_MAX : 0;
    }

    MatchKey key(std::uint64_t tag, const Peer* source) const
    {
        return {tag | ignore, reinterpret_cast<std::uintptr_t>(source) & source_mask};
    }
};

// A message's place in one kind's hash.
struct IndexEntry : KeyHook {
    Message* message;
    ReceiveKind* kind;
    IndexEntry* sibling; // of the same message
};

class Matcher {
public:
    static constexpr std::size_t max_kinds = 8;

    explicit Matcher(std::uint64_t seed);

    [[gnu::always_inline]] void add(Receive& receive)
    {
        receive.sequence = ++sequence_;
        receive.kind = kind_of(receive.pattern);
        if (ReceiveKind* kind = receive.kind) [[likely]]
            kind->receives.push(receive, kind->key(receive.pattern.tag, receive.pattern.source));
        else
            unindexed_.push_back(receive);
        receives_.push_back(receive);
    }

    [[gnu::always_inline]] void remove(Receive& receive)
    {
        if (receive.kind) [[likely]]
            receive.kind->receives.remove(receive);
        else
            unindexed_.remove(receive);
        receives_.remove(receive);
    }

    [[gnu::always_inline]] Receive* find_receive(const Envelope& envelope)
    {
        Receive* oldest = nullptr;
        for (ReceiveKind* kind = kinds_.data(); kind != kinds_end_; ++kind) {
            if (kind->receives.empty())
                continue;
            auto* receive = static_cast<Receive*>(
                kind->receives.first(kind->key(envelope.tag, envelope.source)));
            if (receive && (!oldest || receive->sequence < oldest->sequence))
                oldest = receive;
        }
        return unindexed_.empty() ? oldest : search_unindexed(envelope, oldest);
    }

    Receive* find_receive(const void* context) const;

    void add(Message& message);
    void remove(Message& message);

    [[gnu::always_inline]] Message* find_message(const Pattern& pattern)
    {
        Message* oldest = messages_.front();
        if (!oldest || matches(pattern, oldest->envelope))
            return oldest;
        return search_messages(pattern);
    }

    // Oldest first.
    const List<Receive>& receives() const { return receives_; }
    const List<Message>& messages() const { return messages_; }

private:
    // Null if there is no room for another kind.
    [[gnu::always_inline]] ReceiveKind* kind_of(const Pattern& pattern)
    {
        const std::uintptr_t source_mask = ReceiveKind::source_mask_of(pattern);
        for (ReceiveKind* kind = kinds_.data(); kind != kinds_end_; ++kind) {
            if (kind->ignore == pattern.ignore && kind->source_mask == source_mask)
                return kind;
        }
        return add_kind(pattern.ignore, source_mask);
    }

    ReceiveKind* add_kind(std::uint64_t ignore, std::uintptr_t source_mask);
    void drop_index(ReceiveKind& kind);
    void update_index(ReceiveKind& kind);
    Message* search_messages(Pattern pattern);
    Receive* search_unindexed(Envelope envelope, Receive* oldest) const;

    std::uint64_t sequence_ = 0;
    List<Receive> receives_;
    List<Receive, Unindexed> unindexed_;
    List<Message> messages_;
    ReceiveKind* kinds_end_;
    std::array<ReceiveKind, max_kinds> kinds_;
    Pool<IndexEntry> index_entries_;
};

} // namespace weft
