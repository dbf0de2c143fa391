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
    MatchKey key(const Pattern& pattern) const
    {
        return {pattern.tag | ignore, reinterpret_cast<std::uintptr_t>(pattern.source)};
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

    void add(Receive& receive);

    // The kind in which add_to() can put a receive with no further ado, because no message matches
    // it and nothing has to grow. Null if there is more to do.
    [[gnu::always_inline]] ReceiveKind* ready_kind(const Pattern& pattern)
    {
        ReceiveKind* kind = existing_kind(pattern);
        if (!kind || !kind->receives.has_room())
            return nullptr;
        if (messages_.empty()) [[likely]]
            return kind;
        return is_indexed(*kind) && !kind->messages.first(kind->key(pattern)) ? kind : nullptr;
    }

    [[gnu::always_inline]] void add_to(ReceiveKind& kind, Receive& receive)
    {
        kind.receives.push(receive, kind.key(receive.pattern));
        enlist(receive, &kind);
    }

    [[gnu::always_inline]] void remove(Receive& receive)
    {
        if (receive.kind) [[likely]]
            receive.kind->receives.remove(receive);
        else
            unindexed_.remove(receive);
        receives_.remove(receive);
    }

    Receive* find_receive(const Envelope& envelope);

    // The same with no call, or else null: when there are unindexed receives to search.
    [[gnu::always_inline]] Receive* find_receive_quickly(const Envelope& envelope)
    {
        Receive* oldest = receives_.front();
        if (!oldest || matches(oldest->pattern, envelope)) [[likely]]
            return oldest;
        return unindexed_.empty() ? search_kinds(envelope) : nullptr;
    }

    Receive* find_receive(const void* context) const;

    void add(Message& message);
    void remove(Message& message);

    Message* find_message(const Pattern& pattern);
    // For when the envelope of a message has changed.
    void drop_indexes();

    // Oldest first.
    const List<Receive>& receives() const { return receives_; }
    const List<Message>& messages() const { return messages_; }

private:
    [[gnu::always_inline]] ReceiveKind* existing_kind(const Pattern& pattern)
    {
        const std::uintptr_t source_mask = ReceiveKind::source_mask_of(pattern);
        for (ReceiveKind* kind = kinds_.data(); kind != kinds_end_; ++kind) {
            if (kind->ignore == pattern.ignore && kind->source_mask == source_mask)
                return kind;
        }
        return nullptr;
    }

    [[gnu::always_inline]] Receive* search_kinds(const Envelope& envelope)
    {
        Receive* oldest = nullptr;
        for (ReceiveKind* kind = kinds_.data(); kind != kinds_end_; ++kind) {
            if (kind->receives.empty())
                continue;
            auto* receive = static_cast<Receive*>(
                kind->receives.first(kind->key(envelope.tag, envelope.origin)));
            if (receive && (!oldest || receive->sequence < oldest->sequence))
                oldest = receive;
        }
        return oldest;
    }

    void enlist(Receive& receive, ReceiveKind* kind)
    {
        receive.sequence = ++sequence_;
        receive.kind = kind;
        receives_.push_back(receive);
    }

    // There must be a message.
    bool is_indexed(const ReceiveKind& kind) const
    {
        return messages_.back()->sequence <= kind.indexed_through;
    }

    // Null if there is no room for another kind.
    ReceiveKind* kind_of(const Pattern& pattern);
    void drop_index(ReceiveKind& kind);
    void update_index(ReceiveKind& kind);

    std::uint64_t sequence_ = 0;
    List<Receive> receives_;
    List<Receive, Unindexed> unindexed_;
    List<Message> messages_;
    ReceiveKind* kinds_end_;
    std::array<ReceiveKind, max_kinds> kinds_;
    Pool<IndexEntry> index_entries_;
};

} // namespace weft
