// Registered words that the link has its peers read and write, for suspensions and flushes.
#pragma once

#include <atomic>
#include <functional>

#include "base/os/mapping.h"
#include "link/verbs/handles.h"
#include "link/verbs/packets.h"

namespace weft::verbs {

class ControlPage : NonMovable {
public:
    static constexpr std::size_t slots = 128;

    struct Words {
        std::uint64_t readable; // by any peer, and never 0
        // Each is a slot's peer's to write. No peer can read them, and they start out random, so
        // one peer cannot undo what another has written.
        std::array<std::atomic<std::uint64_t>, slots> suspensions;
        struct Local {
            std::array<std::uint64_t, slots> numbers;             // the source of such a write
            std::array<std::atomic<std::uint64_t>, slots> echoes; // the sink of the read after it
            std::uint64_t flushed;                                // the sink of any other
        } local;
    };

    // Throws if it cannot be pinned.
    ControlPage(const std::function<Mr(Extent, unsigned access)>& register_own,
                unsigned sink_access);

    Words& words() const { return *memory_.as<Words>(); }
    ibv_sge local(const auto& word) const { return local_.piece(bytes_in(word)); }
    // Fills in where a slot's peer finds its words.
    void describe(std::size_t slot, CmPrivateData& data) const;

private:
    static Bytes bytes_in(const auto& object) { return std::as_bytes(std::span{&object, 1}); }

    Mapping memory_;
    Mr readable_;
    Mr suspensions_;
    Mr local_;
};

struct ControlSlot {
    ControlPage* page = nullptr;
    std::size_t index = 0;
};

} // namespace weft::verbs
