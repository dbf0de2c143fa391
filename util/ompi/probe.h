// Looking at messages without receiving them.
#pragma once

#include "envelope.h"
#include "operation.h"

namespace weft::ompi {

class Peek final : public Awaited {
public:
    // `flags` may add FI_CLAIM or FI_DISCARD.
    Peek(const Pattern& pattern, std::uint64_t flags) : pattern_(pattern), flags_(flags) {}

    // Null if there is no such message.
    const Completion* run();

    // weft knows a claimed message by the peek's context, so its receive completes here too.
    void forward_to(Operation& receive) { receive_ = &receive; }

    void finish(const Completion& finished, int failure) override;

private:
    Pattern pattern_;
    std::uint64_t flags_;
    Operation* receive_ = nullptr;
};

// Drops those that have arrived.
void discard_messages(const Pattern& pattern);

void offer_probes(mca_pml_base_module_t& module);

} // namespace weft::ompi
