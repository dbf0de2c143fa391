#pragma once

#include "coll/agreement.h"
#include "coll/algorithms.h"

namespace weft::coll {

// One call on its way: first the agreement, then any lanes that move its data. It ends once no
// message points into the application's buffers. Its group uses it again, with the memory that it
// has grown.
class Operation : public ListHook<> {
public:
    explicit Operation(Group& group) : ListHook{}, group_(group) {}

    Group& group() const { return group_; }
    const Call& call() const { return call_; }
    Sequence sequence() const { return sequence_; }

    // Returns a call with nothing set, which start() then carries out.
    Call& blank_call()
    {
        std::destroy_at(&call_);
        return *new (&call_) Call;
    }
    // If this throws, nothing has been sent. It does not end the operation.
    void start(Sequence sequence)
    {
        sequence_ = sequence;
        agreement_.start();
    }

    void on_agreement_end();
    // The lane's round is over.
    void proceed(Lane& lane);
    // Fails it, and all that follow, at every member.
    void fail(int error, std::string_view cause) const noexcept;

    void add_awaited(std::vector<Peer*>& peers) const;

private:
    void start_lanes();
    fi_cq_tagged_entry entry() const { return {call_.context, FI_COLLECTIVE, 0, nullptr, 0, 0}; }
    void report_failure();
    void finish();

    Group& group_;
    Call call_;
    Sequence sequence_ = 0;
    Agreement agreement_{*this};
    std::string disagreement_;
    std::array<Lane, most_lanes> lanes_{{{*this, 0}, {*this, 1}, {*this, 2}, {*this, 3}}};
};

} // namespace weft::coll
