#include "engine/msg/matcher.h"

namespace weft {

Matcher::Matcher(std::uint64_t seed)
{
    for (ReceiveKind& kind : kinds_)
        kind.receives = kind.messages = KeyedQueues{seed};
    kinds_end_ = kinds_.data();
}

ReceiveKind* Matcher::kind_of(const Pattern& pattern)
{
    const std::uintptr_t source_mask = pattern.source ? UINTPTR_MAX : 0;
    for (ReceiveKind* kind = kinds_.data(); kind != kinds_end_; ++kind) {
        if (kind->ignore == pattern.ignore && kind->source_mask == source_mask)
            return kind;
    }
    ReceiveKind* kind = kinds_end_;
    if (kind != kinds_.end()) {
        ++kinds_end_;
    } else {
        // Replace the idle kind whose index of messages is the most out of date.
        kind = nullptr;
        for (ReceiveKind& other : kinds_) {
            if (other.receives.empty() && (!kind || other.indexed_through < kind->indexed_through))
                kind = &other;
        }
        if (!kind)
            return nullptr;
        drop_index(*kind);
    }
    kind->ignore = pattern.ignore;
    kind->source_mask = source_mask;
    return kind;
}

void Matcher::drop_index(ReceiveKind& kind)
{
    for (Message* message = messages_.front(); !kind.messages.empty();
         message = messages_.after(*message)) {
        IndexEntry** place = &message->indexed;
        while ((*place)->kind != &kind)
            place = &(*place)->sibling;
        IndexEntry& entry = *std::exchange(*place, (*place)->sibling);
        kind.messages.remove(entry);
        index_entries_.destroy(entry);
    }
    kind.indexed_through = 0;
}

void Matcher::drop_indexes()
{
    for (ReceiveKind* kind = kinds_.data(); kind != kinds_end_; ++kind)
        drop_index(*kind);
}

void Matcher::trim()
{
    for (ReceiveKind& kind : kinds_)
        kind.messages.trim();
    index_entries_.trim();
}

void Matcher::update_index(ReceiveKind& kind)
{
    Message* first_new = nullptr;
    for (Message* message = messages_.back(); message && message->sequence > kind.indexed_through;
         message = messages_.before(*message))
        first_new = message;

    for (Message* message = first_new; message; message = messages_.after(*message)) {
        kind.messages.make_room();
        IndexEntry& entry = index_entries_.make();
        kind.messages.push(entry, kind.key(message->envelope.tag, message->envelope.origin));
        entry.message = message;
        entry.kind = &kind;
        entry.sibling = std::exchange(message->indexed, &entry);
        kind.indexed_through = message->sequence;
    }
}

Message* Matcher::find_message(const Pattern& pattern)
{
    Message* message = messages_.front();
    if (!message || matches(pattern, message->envelope))
        return message;
    if (ReceiveKind* kind = kind_of(pattern)) {
        update_index(*kind);
        KeyHook* entry = kind->messages.first(kind->key(pattern.tag, pattern.source));
        return entry ? static_cast<IndexEntry*>(entry)->message : nullptr;
    }
    while (message && !matches(pattern, message->envelope))
        message = messages_.after(*message);
    return message;
}

void Matcher::add_to_index(Receive& receive)
{
    receive.kind = kind_of(receive.pattern);
    if (receive.kind && receive.kind->receives.try_make_room()) {
        receive.kind->receives.push(receive,
                                    receive.kind->key(receive.pattern.tag, receive.pattern.source));
    } else {
        receive.kind = &other_kinds_;
        unhashed_.push_back(receive);
    }
    receive.sequence = ++sequence_;
    recent_.remove(receive);
    indexed_.push_back(receive);
}

void Matcher::remove_from_index(Receive& receive) noexcept
{
    if (receive.kind == &other_kinds_)
        unhashed_.remove(receive);
    else
        receive.kind->receives.remove(receive);
}

[[gnu::always_inline]] inline Receive* Matcher::search_index(const Envelope& envelope)
{
    Receive* oldest = indexed_.front();
    if (!oldest || matches(oldest->pattern, envelope))
        return oldest;
    oldest = nullptr;
    for (ReceiveKind* kind = kinds_.data(); kind != kinds_end_; ++kind) {
        if (kind->receives.empty())
            continue;
        auto* receive =
            static_cast<Receive*>(kind->receives.first(kind->key(envelope.tag, envelope.origin)));
        if (receive && (!oldest || receive->sequence < oldest->sequence))
            oldest = receive;
    }
    for (Receive* receive = unhashed_.front();
         receive && (!oldest || receive->sequence < oldest->sequence);
         receive = unhashed_.after(*receive)) {
        if (matches(receive->pattern, envelope))
            return receive;
    }
    return oldest;
}

// A recent receive that is passed over is indexed, so that no search meets it again.
Receive* Matcher::search_all(std::uint64_t tag, const Peer* origin) noexcept
{
    const Envelope envelope{nullptr, tag, 0, 0, 0, origin};
    if (Receive* indexed = search_index(envelope))
        return indexed;
    while (!recent_.empty() && !matches(recent_.first().pattern, envelope))
        add_to_index(recent_.first());
    missed_ = key_of(envelope);
    return recent_.front();
}

Receive* Matcher::find_receive(const void* context) const
{
    // From both ends at once: programs cancel in the order they posted, or in reverse.
    const auto after = [&](const Receive& receive) {
        Receive* next = (receive.kind ? indexed_ : recent_).after(receive);
        return next || !receive.kind ? next : recent_.front();
    };
    const auto before = [&](const Receive& receive) {
        Receive* previous = (receive.kind ? indexed_ : recent_).before(receive);
        return previous || receive.kind ? previous : indexed_.back();
    };
    for (Receive *older = (indexed_.empty() ? recent_ : indexed_).front(),
                 *younger = (recent_.empty() ? indexed_ : recent_).back();
         older; older = after(*older), younger = before(*younger)) {
        if (context_of(older->context, older->flags) == context)
            return older;
        if (context_of(younger->context, younger->flags) == context)
            return younger;
        if (older == younger || after(*older) == younger)
            break;
    }
    return nullptr;
}

void Matcher::add(Message& message)
{
    message.sequence = ++sequence_;
    messages_.push_back(message);
}

void Matcher::remove(Message& message)
{
    while (IndexEntry* entry = message.indexed) {
        message.indexed = entry->sibling;
        entry->kind->messages.remove(*entry);
        index_entries_.destroy(*entry);
    }
    messages_.remove(message);
}

} // namespace weft
