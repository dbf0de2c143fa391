#include "engine/matcher.h"

namespace weft {

Matcher::Matcher(std::uint64_t seed)
{
    for (ReceiveKind& kind : kinds_)
        kind.receives = kind.messages = KeyedQueues{seed};
    kinds_end_ = kinds_.data();
}

ReceiveKind* Matcher::kind_of(const Pattern& pattern)
{
    if (ReceiveKind* existing = existing_kind(pattern))
        return existing;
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
    kind->source_mask = ReceiveKind::source_mask_of(pattern);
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
        KeyHook* entry = kind->messages.first(kind->key(pattern));
        return entry ? static_cast<IndexEntry*>(entry)->message : nullptr;
    }
    while (message && !matches(pattern, message->envelope))
        message = messages_.after(*message);
    return message;
}

void Matcher::add(Receive& receive)
{
    if (ReceiveKind* kind = kind_of(receive.pattern)) {
        kind->receives.make_room();
        add_to(*kind, receive);
    } else {
        unindexed_.push_back(receive);
        enlist(receive, nullptr);
    }
}

Receive* Matcher::find_receive(const Envelope& envelope)
{
    if (unindexed_.empty())
        return find_receive_quickly(envelope);
    Receive* oldest = search_kinds(envelope);
    for (Receive* receive = unindexed_.front();
         receive && (!oldest || receive->sequence < oldest->sequence);
         receive = unindexed_.after(*receive)) {
        if (matches(receive->pattern, envelope))
            return receive;
    }
    return oldest;
}

Receive* Matcher::find_receive(const void* context) const
{
    // From both ends at once: programs cancel in the order they posted, or in reverse.
    for (Receive *older = receives_.front(), *younger = receives_.back();
         older && younger && older->sequence <= younger->sequence;
         older = receives_.after(*older), younger = receives_.before(*younger)) {
        if (context_of(older->context, older->flags) == context)
            return older;
        if (context_of(younger->context, younger->flags) == context)
            return younger;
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
