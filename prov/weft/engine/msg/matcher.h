// Posted receives and unexpected messages, and finding the oldest of one that matches the other.
//
// Receives that share an ignore mask, and either name a source or do not, are of one kind. Within a
// kind matching is equality of keys, so each kind has a hash of its receives and one of the
// messages. Sequence numbers decide between kinds. Programs use few kinds; receives of any beyond
// `max_kinds` are searched in a list.
//
// Most messages come in the order of their receives, so nothing is hashed until a search needs it.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>
#include <utility>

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

// How far to look for a receive. The first makes no call, and may miss one.
enum class Search { oldest_only, all };

class Matcher {
public:
    static constexpr std::size_t max_kinds = 8;

    explicit Matcher(std::uint64_t seed);

    [[gnu::always_inline]] void add(Receive& receive)
    {
        receive.kind = nullptr;
        recent_.push_back(receive);
    }

    // For one that was found by that search.
    template <Search search = Search::all>
    [[gnu::always_inline]] void remove(Receive& receive)
    {
        if (search == Search::all && receive.kind) [[unlikely]]
            remove_from_index(receive);
        List<Receive>::remove(receive);
    }

    template <Search search = Search::all>
    [[gnu::always_inline]] Receive* find_receive(const Envelope& envelope)
    {
        if ((indexed_.empty() || missed_ == key_of(envelope)) && !recent_.empty()) [[likely]] {
            if (Receive& oldest = recent_.first(); matches(oldest.pattern, envelope)) [[likely]]
                return &oldest;
        }
        return search == Search::all ? search_all(envelope.tag, envelope.origin) : nullptr;
    }

    Receive* find_receive(const void* context) const;

    void add(Message& message);
    void remove(Message& message);

    Message* find_message(const Pattern& pattern);
    // For when the envelope of a message has changed.
    void drop_indexes();
    // Frees what the indexes needed for messages that have gone.
    void trim();

    // All three give the oldest first. `visit` may remove what it is given.
    void for_each_receive(auto visit) const
    {
        indexed_.for_each(visit);
        recent_.for_each(visit);
    }
    std::array<const List<Receive>*, 2> receives() const { return {&indexed_, &recent_}; }
    const List<Message>& messages() const { return messages_; }

private:
    using Key = std::pair<std::uint64_t, const Peer*>;
    static Key key_of(const Envelope& envelope) { return {envelope.tag, envelope.origin}; }

    Receive* search_all(std::uint64_t tag, const Peer* origin) noexcept;
    Receive* search_index(const Envelope& envelope);
    void add_to_index(Receive& receive);
    void remove_from_index(Receive& receive) noexcept;

    // Null if there is no room for another kind.
    ReceiveKind* kind_of(const Pattern& pattern);
    void drop_index(ReceiveKind& kind);
    void update_index(ReceiveKind& kind);

    std::uint64_t sequence_ = 0;
    List<Receive> indexed_;
    List<Receive> recent_;      // younger than all of those
    std::optional<Key> missed_; // the last that is known to match no indexed receive
    List<Message> messages_;
    ReceiveKind* kinds_end_;
    std::array<ReceiveKind, max_kinds> kinds_;
    ReceiveKind other_kinds_; // stands for those beyond the last, and has no hash
    List<Receive, Unhashed> unhashed_;
    Pool<IndexEntry> index_entries_;
};

// A program that peeks in a loop waits as surely as one that has posted a receive.
struct MissedPeeks {
    std::uint64_t count = 0;
    Pattern last{}; // whose source may be gone
};

// Where receives and messages wait for each other. Several receivers may share one.
struct ReceiveQueue {
    explicit ReceiveQueue(std::uint64_t seed) : tagged(seed), untagged(seed) {}

    Matcher& matcher_for(std::uint64_t flags) { return flags & FI_TAGGED ? tagged : untagged; }

    // `visit` may remove from its matcher what it is given.
    void for_each_posted(auto visit) const
    {
        tagged.for_each_receive(visit);
        untagged.for_each_receive(visit);
    }
    void for_each_message(auto visit) const
    {
        tagged.messages().for_each(visit);
        untagged.messages().for_each(visit);
        for (const auto& [context, message] : claimed)
            visit(*message);
    }

    Pool<Receive> receives;
    Matcher tagged;
    Matcher untagged;
    std::unordered_map<const void*, Message*> claimed;
    MissedPeeks missed_peeks;
};

} // namespace weft
