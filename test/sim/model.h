// Matching as fi_tagged(3) and fi_msg(3) describe it: two lists, searched from the front.
#pragma once

#include <algorithm>
#include <list>
#include <optional>

#include "sim/network.h"

namespace weft::sim {

struct ModelMessage {
    Rank from;
    bool is_tagged;
    std::uint64_t tag;
    std::size_t size;
    bool needs_credit;
    bool has_arrived = false;
    bool is_matched = false;
    bool has_left = false; // its send has succeeded
};

struct ModelReceive {
    struct Placement {
        const ModelMessage* message;
        std::size_t offset;
        std::size_t room;
    };

    std::optional<Rank> from;
    bool is_tagged;
    std::uint64_t tag;
    std::uint64_t ignore;
    std::size_t size;
    std::optional<std::size_t> least_room{}; // of a multi-receive buffer

    std::vector<Placement> placements{};
    std::size_t used = 0;
    int withdrawn_with = 0;    // an error
    bool has_made_way = false; // for a message that did not fit the rest of it

    bool accepts(const ModelMessage& message) const
    {
        return is_tagged == message.is_tagged && (tag | ignore) == (message.tag | ignore) &&
               from.value_or(message.from) == message.from;
    }

    bool makes_way_for(const ModelMessage& message)
    {
        return has_made_way = least_room && used > 0 && message.size > size - used;
    }

    // Returns whether it can take another.
    bool take(ModelMessage& message)
    {
        message.is_matched = true;
        placements.push_back({&message, used, size - used});
        used = std::min(size, used + message.size);
        return least_room && used < size && size - used >= *least_room;
    }
};

// Of one endpoint.
class Model {
public:
    void on_arrival(ModelMessage& message)
    {
        message.has_arrived = true;
        const auto accepts = [&](auto* posted) { return posted->accepts(message); };
        auto receive = std::find_if(posted_.begin(), posted_.end(), accepts);
        while (receive != posted_.end() && (*receive)->makes_way_for(message))
            receive = std::find_if(posted_.erase(receive), posted_.end(), accepts);
        if (receive == posted_.end())
            unexpected_.push_back(&message);
        else if (!(*receive)->take(message))
            posted_.erase(receive);
    }

    void post(ModelReceive& receive)
    {
        while (ModelMessage* message = peek(receive)) {
            if (receive.makes_way_for(*message))
                return;
            claim(*message);
            if (!receive.take(*message))
                return;
        }
        posted_.push_back(&receive);
    }

    ModelMessage* peek(const ModelReceive& receive) const
    {
        const auto found = std::find_if(unexpected_.begin(), unexpected_.end(),
                                        [&](auto* message) { return receive.accepts(*message); });
        return found == unexpected_.end() ? nullptr : *found;
    }

    void claim(ModelMessage& message)
    {
        unexpected_.erase(std::find(unexpected_.begin(), unexpected_.end(), &message));
    }

    void withdraw(ModelReceive& receive, int error)
    {
        if (posted_.remove(&receive) > 0)
            receive.withdrawn_with = error;
    }

    void withdraw_directed(Rank from, int error)
    {
        posted_.remove_if([&](ModelReceive* receive) {
            receive->withdrawn_with = receive->from == from ? error : 0;
            return receive->from == from;
        });
    }

    const std::list<ModelMessage*>& unexpected() const { return unexpected_; }

    // At least this much of the budget is in use.
    std::size_t payload_held() const
    {
        std::size_t held = 0;
        for (const ModelMessage* message : unexpected_)
            held += message->has_left && message->needs_credit ? message->size : 0;
        return held;
    }

private:
    std::list<ModelReceive*> posted_;
    std::list<ModelMessage*> unexpected_;
};

} // namespace weft::sim
