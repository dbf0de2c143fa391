// Rank 0's record of the tensors that only some ranks have submitted. It does no I/O.
#pragma once

#include "endpoint.h"
#include "lists.h"

#include <map>
#include <set>

namespace weft::runtime {

Error error_of_shutdown(int rank);

class Coordinator {
public:
    struct Rules {
        int ranks;
        std::size_t max_bytes; // of one rank's part of an allgather
        std::chrono::milliseconds stall_warning;
        std::chrono::milliseconds stall_timeout;
        bool has_device_memory = false; // at every rank
    };

    Coordinator(const Rules& rules, std::function<void(const std::string&)> report)
        : rules_{rules}, report_{std::move(report)}
    {}

    // Takes each rank's list. `is_cached` tells which tensors the ranks would not speak of.
    ResponseList answer(const std::vector<RequestList>& lists,
                        const std::function<bool(const std::string&)>& is_cached, Instant now);

    // When there may be something to say even if nobody asks.
    Instant next_deadline() const { return next_deadline_; }

private:
    // The ranks that have described a tensor alike, but for an allgather's first dimension.
    struct Variant {
        Description description;
        std::vector<int> ranks{};
    };
    struct Pending {
        std::vector<Variant> variants;
        std::map<int, std::int64_t> rows; // of each rank that has submitted it
        Instant since = never;
        bool is_reported = false;
    };

    void note(Pending& pending, int rank, const RequestList::Request& request, Instant now);
    void review_pending(ResponseList& answer, Instant now);
    ResponseList::Response make_response(const std::string& name, const Pending& pending) const;
    static Error describe_disagreement(const std::string& name,
                                       const std::vector<Variant>& variants);
    std::optional<Error> give_up_on(const std::string& name, Pending& pending, Instant now);
    std::vector<int> missing_from(const Pending& pending) const;

    Rules rules_;
    std::function<void(const std::string&)> report_;
    std::map<std::string, Pending> pending_;
    std::set<int> leaving_;
    Instant next_deadline_ = never;
};

} // namespace weft::runtime
