#include "api/dialler.h"

namespace weft {

Instant Dialler::advance(Instant now)
{
    const auto is_over = [](const auto& entry) {
        return entry.second.is_over() || entry.first->has_ended();
    };
    std::erase_if(dials_, is_over);
    for (std::deque<Contact*>& wanted = transport_.wanted(); !wanted.empty(); wanted.pop_front()) {
        if (Contact* contact = wanted.front(); contact->is_wanted)
            dials_.try_emplace(contact, transport_, identity_, settings_, *contact, now);
    }
    Instant next = never;
    for (auto& [contact, dial] : dials_)
        next = std::min(next, dial.advance(now));
    std::erase_if(dials_, is_over);
    return next;
}

const Dial* Dialler::find(Contact& contact) const
{
    const auto entry = dials_.find(&contact);
    return entry == dials_.end() ? nullptr : &entry->second;
}

} // namespace weft
