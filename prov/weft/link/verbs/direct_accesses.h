// Reads and writes of the regions that one peer has granted.
//
// An access has succeeded once its region's sentinel has been read after it. Those that start while
// another to the same region is under way share one such read.
#pragma once

#include "link/verbs/haul.h"
#include "wire/direct_path.h"

namespace weft::verbs {

class DirectAccesses {
public:
    DirectAccesses(Braid& braid, Registrar& registrar) : braid_(braid), registrar_(registrar) {}

    // Throws if there are too many.
    void on_grant(const Grant& grant);
    void on_revocation(std::uint64_t key) { grants_.erase(key); }
    bool has_grants() const { return !grants_.empty(); }

    // As DirectPath has them.
    bool reaches(const DirectAccess& access) const;
    bool try_start(const DirectAccess& access);

    // Returns whether the oldest has just succeeded. Halts the braid if it has met stale memory.
    bool try_finish_one();
    // Once the braid has halted.
    Unreported drop_all() { return {.in_doubt = std::exchange(under_way_, {}).size()}; }

private:
    struct UnderWay {
        Haul haul;
        BufferView local;
        Remote sentinel;
        std::uint64_t sentinel_value;
    };

    Braid& braid_;
    Registrar& registrar_;
    std::unordered_map<std::uint64_t, Grant> grants_;
    std::list<UnderWay> under_way_;
};

} // namespace weft::verbs
