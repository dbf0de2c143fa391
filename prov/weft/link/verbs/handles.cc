#include "link/verbs/handles.h"

#include <fcntl.h>

#include "base/os/fork_handler.h"
#include "mem/address_space.h"

namespace weft::verbs {

std::string describe_failure(int error, std::string_view attempt)
{
    std::string advice = error == EMFILE ? "; check ulimit -n" : "";
    if (const auto limit = pinning_limit(); limit && (error == ENOMEM || error == EPERM))
        advice = concat("; raise ulimit -l, which is ", *limit / 1_KiB, " KiB");
    return concat("cannot ", attempt, " (", describe_errno(error), advice, ")");
}

void destroy_cm_id(rdma_cm_id* id)
{
    const auto no_fork = ForkHandler::block_forks(); // librdmacm has locks of its own.
    rdma_destroy_id(id);
}

CmChannel make_cm_channel()
{
    return CmChannel{made(rdma_create_event_channel(), "reach librdmacm's device")};
}

CmId make_cm_id(rdma_event_channel& channel, void* context)
{
    rdma_cm_id* id = nullptr;
    checked(rdma_create_id(&channel, &id, context, RDMA_PS_TCP), "create an RDMA connection");
    return CmId{id};
}

void set_nonblocking(int fd)
{
    checked(fcntl(fd, F_SETFL, O_NONBLOCK), "set up a descriptor");
}

} // namespace weft::verbs
