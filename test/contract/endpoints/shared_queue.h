// Connected endpoints that have one completion queue and one event queue, as a server's do.
#pragma once

#include "fixture.h"

namespace weft::test {

class Sibling final : public Poster {
public:
    Sibling(SharedDomain domain, fi_info& info);
};

// If the options ask for a counter, its endpoints share that too.
class SharedQueue final : public Polled {
public:
    explicit SharedQueue(SharedDomain domain);

    fid_cq* cq() const { return cq_.get(); }
    fid_cntr* counter() const { return counter_.get(); }
    Sibling& operator[](std::size_t index) { return siblings_.at(index); }

    // Each adds an endpoint. The last two sleep until it is connected.
    Sibling& open(fi_info& info);
    Sibling& connect(const Name& listener);
    Sibling& accept(const Listener& listener);
    // The same, for a caller in this process.
    Sibling& admit(const Listener& listener, const Side& caller);

    void poll() override;

    const SharedDomain domain;
    const Events events;

private:
    void await_connection(const Sibling& sibling) const;

    Owned<fid_cq> cq_;
    Owned<fid_cntr> counter_;
    std::optional<CountersView> counters_; // Of the first alone, since each view reads every page.
    std::deque<Sibling> siblings_;
};

} // namespace weft::test
