#pragma once

#include "coll/agreement.h"
#include "coll/algorithms.h"

namespace weft::coll {

// One collective in flight: first the agreement, and then any schedules that move its data. It ends
// once no message points into the application's buffers. Its group reuses it, with its memory.
class Request final : public RequestBase {
public:
    using RequestBase::RequestBase;

    // If this throws, nothing has been sent. The request does not end before this returns.
    void start() { agreement_.start(); }

private:
    void on_agreement_end() override;
    void on_schedule_end() override;
    void add_awaited(std::vector<Peer*>& peers) const override;

    void start_schedules();
    void finish(bool is_agreed);

    Agreement agreement_{*this};
    std::array<Schedule, pipeline_depth> schedules_{
        {{*this, 0}, {*this, 1}, {*this, 2}, {*this, 3}}};
};

} // namespace weft::coll
