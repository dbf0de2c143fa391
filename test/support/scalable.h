// A scalable endpoint, each of whose pairs of contexts is used as an Endpoint.
#pragma once

#include "window.h"

namespace weft::test {

inline constexpr std::uint64_t named_context_caps = one_sided_caps | FI_NAMED_RX_CTX;

class Scalable {
public:
    // Has `count` contexts on each side, and opens the first `opened` pairs, or else all.
    explicit Scalable(int count, Options options = {.caps = named_context_caps},
                      std::optional<int> opened = {});

    fid_ep* ep() const { return ep_.get(); }
    Endpoint& operator[](int nth) { return contexts_.at(nth); } // In the order opened.

    // What an Endpoint is opened with, to be made of these contexts.
    const std::shared_ptr<const Domain>& domain() const { return domain_; }
    Sharing contexts(int index, std::uint64_t sides = FI_TRANSMIT | FI_RECV) const;

    // Opens further contexts, with a queue of their own.
    Endpoint& open(int index, std::uint64_t sides = FI_TRANSMIT | FI_RECV);

private:
    std::shared_ptr<const Domain> domain_;
    Owned<fid_av> av_;
    // For the tally, of a page that comes before any context.
    std::optional<CountersView> counters_;
    Owned<fid_ep> ep_;
    std::deque<Endpoint> contexts_;
};

} // namespace weft::test
