// Endpoints that join groups, and their parts in a collective.
#pragma once

#include "support/collective_case.h"
#include "support/device_memory.h"
#include "support/shape.h"
#include "support/window.h"

#include <rdma/fi_collective.h>
#include <rdma/fi_ext_weft.h>

#include <deque>

namespace weft::test {

inline constexpr Options for_groups{.caps = Options{}.caps | FI_COLLECTIVE};

const fi_weft_ops& extension();
Owned<fid_weft_layout> open_layout(const Shape& shape);

Owned<fid_av_set> open_set(fid_av* av, const std::vector<fi_addr_t>& addresses,
                           std::string key = "");

struct DomainWithEvents : Domain {
    explicit DomainWithEvents(const Options& options);
    ~DomainWithEvents() { domain.reset(); }

    Owned<fid_eq> eq;
};

class Member {
public:
    explicit Member(const Options& options = for_groups);

    fid_eq* eq() const { return domain_->eq.get(); }
    fid_ep* ep() const { return endpoint.ep(); }
    fi_addr_t group() const { return fi_mc_addr(membership.get()); }

    // The group is known as soon as the join has started.
    Owned<fid_mc> start_join(const std::vector<fi_addr_t>& addresses,
                             const std::string& key = "") const;
    // Both wait for the next event. The second returns its text.
    const fid* await_join(Where where = {}) const;
    std::string await_failed_join(Where where = {}) const;
    // With the first `count` addresses, as `membership`.
    void join_all(std::size_t count);

    Op& start_barrier(std::optional<fi_addr_t> group = {});

private:
    std::shared_ptr<const DomainWithEvents> domain_;

public:
    Endpoint endpoint;
    Owned<fid_mc> membership;
};

std::vector<fi_addr_t> first_addresses(std::size_t count);

// One member's call, with its buffers.
class Part {
public:
    // `random` decides which buffers have layouts, and whether the call is in place. Without it
    // none has a layout, and only a broadcast is in place.
    Part(const CollectiveCase& wanted, std::size_t rank, Bytes expected, Random* random = nullptr);

    // Most of its buffers, before it starts.
    void move_to_device(const Member& member, Random& random);

    // Through libfabric's own calls where those can say it. `addresses` are the members', if these
    // are not their ranks.
    void start(Member& member, std::optional<fi_addr_t> group = {},
               const std::vector<fi_addr_t>& addresses = {});
    const Op& op() const { return *op_; }
    void check(Where where = {}) const;

private:
    struct Buffer : ShapedBytes {
        using ShapedBytes::ShapedBytes;

        // As weft is given them.
        std::uint8_t* address();
        void* descriptor() const { return region ? fi_mr_desc(region.get()) : nullptr; }
        void check(ByteView packed, Where where) const;

        std::unique_ptr<DeviceMemory> device;
        Owned<fid_mr> region;
    };

    ssize_t call(fid_ep* ep, const fi_weft_collective& arguments) const;

    CollectiveCase wanted_;
    std::size_t rank_;
    Bytes expected_;               // in all of the result's buffer
    std::optional<Buffer> source_; // unless it is in place
    std::optional<Buffer> result_;
    Owned<fid_weft_layout> layout_;
    Owned<fid_weft_layout> result_layout_;
    Op* op_ = nullptr;
};

// Members in one process, who know each other by their ranks.
class Members : public std::deque<Member> {
public:
    // `links` gives each member's FI_WEFT_LINKS, or null to leave that.
    explicit Members(std::size_t count, const Options& options = for_groups,
                     const std::function<const char*(std::size_t rank)>& links = {});

    void join();
    std::deque<Part> start(const CollectiveCase& wanted, Random* random = nullptr);
    void check(const CollectiveCase& wanted, Where where = {});
};

} // namespace weft::test
