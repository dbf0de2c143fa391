#include "probe.h"

#include <rdma/fi_tagged.h>

#include "communicator.h"
#include "endpoint.h"
#include "error.h"

namespace weft::ompi {

void Peek::finish(const Completion& finished, int failure)
{
    if (receive_)
        receive_->finish(finished, failure);
    else
        Awaited::finish(finished, failure);
}

const Completion* Peek::run()
{
    is_finished.store(false, std::memory_order_relaxed);
    const auto [from, tag, ignore] = pattern_;
    const fi_msg_tagged msg{nullptr, nullptr, 0, from, tag, ignore, context(), 0};
    check_fabric(fi_trecvmsg(endpoint->ep.get(), &msg, FI_PEEK | flags_), "probe");
    // weft answers at once, and this may be inside another component's progress.
    while (!is_finished.load(std::memory_order_acquire))
        endpoint->progress();
    if (error == FI_ENOMSG)
        return nullptr;
    check_mpi(error_class_of(error));
    return &completion;
}

void discard_messages(const Pattern& pattern)
{
    Peek peek{pattern, FI_DISCARD};
    while (peek.run())
        continue;
}

namespace {

// Fails if the message can no longer come.
void check_source([[maybe_unused]] int source, [[maybe_unused]] MPI_Comm comm)
{
#if OPAL_ENABLE_FT_MPI
    int error = MPI_SUCCESS;
    if (tolerates_faults() && !ompi_comm_iface_p2p_check_proc(comm, source, &error))
        throw Error{error};
#endif
}

const Completion* look(Peek& peek, int source, MPI_Comm comm, MPI_Status* status)
{
    const Completion* found = peek.run();
    if (!found) {
        check_source(source, comm);
        opal_progress();
    } else if (status != MPI_STATUS_IGNORE) {
        describe_message(*status, *found);
    }
    return found;
}

void immediate_probe(int source, int tag, MPI_Comm comm, int* has_matched, MPI_Status* status)
{
    *has_matched = 0;
    Peek peek{Communicator::of(comm).pattern(source, tag), 0};
    *has_matched = look(peek, source, comm, status) != nullptr;
}

void blocking_probe(int source, int tag, MPI_Comm comm, MPI_Status* status)
{
    for (int has_matched = 0; !has_matched;)
        immediate_probe(source, tag, comm, &has_matched, status);
}

void immediate_claim(int source, int tag, MPI_Comm comm, int* has_matched, MPI_Message* message,
                     MPI_Status* status)
{
    *has_matched = 0;
    *message = MPI_MESSAGE_NULL;
    auto peek = std::make_unique<Peek>(Communicator::of(comm).pattern(source, tag), FI_CLAIM);
    // It is made first, since a claim cannot be undone.
    std::unique_ptr<ompi_message_t, void (*)(MPI_Message)> claimed{
        OBJ_NEW(ompi_message_t), [](MPI_Message unused) { OBJ_RELEASE(unused); }};
    if (!claimed)
        throw std::bad_alloc{};
    const Completion* found = look(*peek, source, comm, status);
    if (!found)
        return;
    OBJ_RETAIN(comm);
    claimed->comm = comm;
    claimed->peer = static_cast<int>(found->data);
    claimed->count = found->len;
    claimed->req_ptr = peek.release();
    *message = claimed.release();
    *has_matched = 1;
}

void blocking_claim(int source, int tag, MPI_Comm comm, MPI_Message* message, MPI_Status* status)
{
    for (int has_matched = 0; !has_matched;)
        immediate_claim(source, tag, comm, &has_matched, message, status);
}

} // namespace

void offer_probes(mca_pml_base_module_t& module)
{
    module.pml_iprobe = entry<immediate_probe>;
    module.pml_probe = entry<blocking_probe>;
    module.pml_improbe = entry<immediate_claim>;
    module.pml_mprobe = entry<blocking_claim>;
}

} // namespace weft::ompi
