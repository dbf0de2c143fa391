#include "receive.h"

#include <rdma/fi_tagged.h>

#include "communicator.h"
#include "message_request.h"
#include "probe.h"

namespace weft::ompi {

// That has no effect once a message has matched.
int cancel_receive(MPI_Request handle, int)
{
    fi_cancel(&endpoint->ep->fid, Request::of(handle).context());
    return OMPI_SUCCESS;
}

[[gnu::cold]] void describe_failure(MPI_Status& status, int fabric_error, int source, int tag)
{
    if (fabric_error != FI_ETRUNC) {
        status.MPI_SOURCE = source;
        status.MPI_TAG = tag;
        status._ucount = 0;
    }
    // With fault tolerance, Open MPI gives a receive its error and then cancels it.
    if (status.MPI_ERROR != MPI_SUCCESS)
        return;
    if (fabric_error == FI_ECANCELED)
        status._cancelled = 1;
    else
        status.MPI_ERROR = error_class_of(fabric_error);
}

// A call with one status leaves its error field alone.
void give_status(const MPI_Status& status, MPI_Status* result)
{
    if (result == MPI_STATUS_IGNORE)
        return;
    const int untouched = result->MPI_ERROR;
    *result = status;
    result->MPI_ERROR = untouched;
}

namespace {

class Receive final : public MessageRequest<Receive> {
public:
    Receive() : MessageRequest(MCA_PML_REQUEST_RECV) { req_ompi.req_cancel = cancel_receive; }

    static Held<Receive> make(const Data& data, int source, int tag, MPI_Comm comm,
                              bool is_persistent = false)
    {
        return take(data, source, tag, comm, is_persistent);
    }

    // Starts the receive of a message that a probe has claimed.
    static Held<Receive> claim(const Data& data, MPI_Message& message)
    {
        Held<Receive> receive = make(data, message->peer, 0, message->comm);
        receive->buffer_.assign(data, buffer_use);
        receive->claim_.reset(static_cast<Peek*>(message->req_ptr));
        receive->claim_->forward_to(*receive);
        OBJ_RELEASE(message->comm);
        if (message->m_f_to_c_index != MPI_UNDEFINED)
            opal_pointer_array_set_item(&ompi_message_f_to_c_table, message->m_f_to_c_index,
                                        nullptr);
        OBJ_RELEASE(message);
        message = MPI_MESSAGE_NULL;
        receive->pattern_ = {FI_ADDR_UNSPEC, 0, 0};
        receive->launch();
        return receive;
    }

    void start()
    {
        pattern_ = Communicator::of(req_comm).pattern(req_peer, req_tag);
        buffer_.assign(data_, buffer_use);
        launch();
    }

    void finish(const Completion& completion, int error) override
    {
#if OPAL_ENABLE_FT_MPI
        if (status().MPI_ERROR == MPI_ERR_PROC_FAILED_PENDING) [[unlikely]]
            status().MPI_ERROR = MPI_SUCCESS;
#endif
        describe_message(status(), completion);
        if (error != 0) [[unlikely]]
            describe_failure(status(), error, req_peer, req_tag);
        buffer_.release(status()._ucount);
        claim_.reset();
        complete();
    }

    int wait_for(MPI_Status* result)
    {
        const int error = wait();
        give_status(status(), result);
        return error;
    }

private:
    static constexpr unsigned buffer_use =
        Buffer::is_written | Buffer::may_be_strided | Buffer::may_be_on_device;

    // weft always has room for a receive, so none goes through the backlog.
    void launch()
    {
        activate();
        if (const ssize_t error = post()) [[unlikely]]
            refuse(error);
    }

    ssize_t post()
    {
        const auto [from, tag, ignore] = pattern_;
        void* known_as = claim_ ? claim_->context() : context();
        const std::uint64_t flags = claim_ ? FI_CLAIM : 0;
        if (buffer_.layout()) {
            const fi_weft_msg msg{buffer_.start(), buffer_.layout(), from, tag, ignore, 0,
                                  known_as};
            return endpoint->weft->recv(endpoint->ep.get(), &msg, flags | FI_TAGGED);
        }
        if (!claim_)
            return fi_trecv(endpoint->ep.get(), buffer_.start(), buffer_.size(),
                            buffer_.descriptor(), from, tag, ignore, known_as);
        const iovec bytes{buffer_.start(), buffer_.size()};
        void* descriptor = buffer_.descriptor();
        const fi_msg_tagged msg{&bytes, &descriptor, 1, from, tag, ignore, known_as, 0};
        return fi_trecvmsg(endpoint->ep.get(), &msg, flags);
    }

    Pattern pattern_{};
    std::unique_ptr<Peek> claim_;
};

int blocking_receive(void* base, std::size_t count, MPI_Datatype type, int source, int tag,
                     MPI_Comm comm, MPI_Status* status)
{
    const Held<Receive> receive = Receive::make({base, count, type}, source, tag, comm);
    receive->start();
    return receive->wait_for(status);
}

void immediate_receive(void* base, std::size_t count, MPI_Datatype type, int source, int tag,
                       MPI_Comm comm, MPI_Request* request)
{
    Held<Receive> receive = Receive::make({base, count, type}, source, tag, comm);
    receive->start();
    *request = receive.release()->handle();
}

void persistent_receive(void* base, std::size_t count, MPI_Datatype type, int source, int tag,
                        MPI_Comm comm, MPI_Request* request)
{
    *request = Receive::make({base, count, type}, source, tag, comm, true).release()->handle();
}

int blocking_receive_claimed(void* base, std::size_t count, MPI_Datatype type, MPI_Message* message,
                             MPI_Status* status)
{
    return Receive::claim({base, count, type}, *message)->wait_for(status);
}

void immediate_receive_claimed(void* base, std::size_t count, MPI_Datatype type,
                               MPI_Message* message, MPI_Request* request)
{
    *request = Receive::claim({base, count, type}, *message).release()->handle();
}

} // namespace

void offer_receives(mca_pml_base_module_t& module)
{
    module.pml_recv = entry<blocking_receive>;
    module.pml_irecv = entry<immediate_receive>;
    module.pml_irecv_init = entry<persistent_receive>;
    module.pml_mrecv = entry<blocking_receive_claimed>;
    module.pml_imrecv = entry<immediate_receive_claimed>;
}

void free_spare_receives()
{
    Pool<Receive>::clear();
}

} // namespace weft::ompi
