// The two ways in which an application makes an operation wait for a counter.
#pragma once

#include <rdma/fi_trigger.h>

#include "engine/pending_op.h"

namespace weft {

class Domain;
class Endpoint;

// For a call with FI_TRIGGER, whose context holds the condition.
int queue_triggered(Endpoint& endpoint, fi_addr_t peer, const PendingOp::Request& request,
                    std::unique_ptr<ContextWrapper> wrapper = nullptr);

// FI_QUEUE_WORK and FI_FLUSH_WORK.
int queue_work(Domain& domain, const fi_deferred_work& work);
int flush_work(Domain& domain, void* argument);

} // namespace weft
