#pragma once

#include "api/ep/endpoint.h"
#include "api/object.h"
#include "coll/tags.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>

namespace weft {

// What fi_join_collective opens: an endpoint's place in a group.
class Membership : public Object<Membership, fid_mc> {
public:
    // `endpoint` is enabled, and has those two.
    static int join(Endpoint& endpoint, const Identity& identity, AddressVector& addresses,
                    EventQueue& events, const fi_collective_addr& address, fid_mc** handle,
                    void* context);

    void prepare_to_close();

private:
    Membership(Endpoint& endpoint, EventQueue& events, void* context);
    void wait_for_operations();

    Use<Endpoint> endpoint_;
    EventQueue& events_;
};

} // namespace weft
