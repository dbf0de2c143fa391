#include "send.h"

#include <rdma/fi_tagged.h>

#include "communicator.h"
#include "failures.h"
#include "message_request.h"

namespace weft::ompi {
namespace {

using SendMode = mca_pml_base_send_mode_t;

// The short path: such a message needs no request. False if it has not left.
[[gnu::always_inline]] inline bool try_inject(const Data& data, int to, int tag, SendMode mode,
                                              MPI_Comm comm)
{
    const Communicator& communicator = Communicator::of(comm);
    const fi_addr_t address = communicator.known_address(to);
    return data.size() <= endpoint->inject_size && mode != MCA_PML_BASE_SEND_SYNCHRONOUS &&
           data.is_surely_plain() && endpoint->has_no_backlog() &&
           address != Communicator::unknown &&
           fi_tinjectdata(endpoint->ep.get(), data.first_byte(), data.size(), comm->c_my_rank,
                          address, fabric_tag(communicator.context(), tag)) == 0;
}

class Send final : public MessageRequest<Send>, private Deferrable {
public:
    Send() : MessageRequest(MCA_PML_REQUEST_SEND) {}

    static Held<Send> make(const Data& data, int to, int tag, SendMode mode, MPI_Comm comm,
                           bool is_persistent = false)
    {
        Held<Send> send = take(data, to, tag, comm, is_persistent);
        send->mode_ = mode;
        return send;
    }

    void start()
    {
        to_ = Communicator::of(req_comm).address_of(req_peer);
        const bool has_left = try_inject(data_, req_peer, req_tag, mode_, req_comm);
        if (has_left || mode_ == MCA_PML_BASE_SEND_BUFFERED) {
            if (!has_left)
                send_attached_copy();
            activate();
            return complete();
        }
        buffer_.assign(data_, Buffer::is_read | Buffer::may_be_strided | Buffer::may_be_on_device);
        activate();
        endpoint->start(*this, to_);
    }

    ssize_t post() override
    {
        fid_ep* ep = endpoint->ep.get();
        const std::uint64_t tag = fabric_tag(Communicator::of(req_comm).context(), req_tag);
        const auto rank = static_cast<std::uint64_t>(req_comm->c_my_rank);
        const std::uint64_t flags =
            FI_REMOTE_CQ_DATA | (mode_ == MCA_PML_BASE_SEND_SYNCHRONOUS ? FI_MATCH_COMPLETE : 0);
        if (buffer_.layout()) {
            const fi_weft_msg msg{buffer_.start(), buffer_.layout(), to_, tag, 0, rank, context()};
            return endpoint->weft->send(ep, &msg, flags | FI_TAGGED);
        }
        if (flags == FI_REMOTE_CQ_DATA)
            return fi_tsenddata(ep, buffer_.start(), buffer_.size(), buffer_.descriptor(), rank,
                                to_, tag, context());
        const iovec bytes{buffer_.start(), buffer_.size()};
        void* descriptor = buffer_.descriptor();
        const fi_msg_tagged msg{&bytes, &descriptor, 1, to_, tag, 0, context(), rank};
        return fi_tsendmsg(ep, &msg, flags);
    }

    Operation& operation() override { return *this; }

    void finish(const Completion&, int error) override
    {
        buffer_.release();
        if (error != 0) [[unlikely]] {
            record_failure(error);
            if (is_abandoned())
                report_lost_message(error);
        }
        complete();
    }

private:
    // A send that has left keeps its room until its completion is read. Open MPI polls when it
    // finds no room, but does not look again.
    static void* allocate_attached(std::size_t size)
    {
        const auto allocate = [&] {
            return mca_pml_base_bsend_request_alloc_buf(std::max<std::size_t>(size, 1));
        };
        if (void* room = allocate())
            return room;
        while (endpoint->progress() > 0) {
        }
        return allocate();
    }

    // Through the memory of MPI_Buffer_attach.
    void send_attached_copy()
    {
        std::unique_ptr<void, int (*)(void*)> copy{allocate_attached(data_.size()),
                                                   mca_pml_base_bsend_request_free};
        if (!copy)
            throw Error{MPI_ERR_BUFFER};
        data_.pack(copy.get());
        const Held<Send> send = make({copy.get(), data_.size(), MPI_BYTE}, req_peer, req_tag,
                                     MCA_PML_BASE_SEND_STANDARD, req_comm);
        send->req_ompi.req_complete_cb = [](MPI_Request handle) {
            return mca_pml_base_bsend_request_free(static_cast<Send&>(of(handle)).data_.base);
        };
        send->start();
        std::ignore = copy.release(); // The callback frees it.
    }

    SendMode mode_ = MCA_PML_BASE_SEND_STANDARD;
    fi_addr_t to_ = FI_ADDR_UNSPEC;
};

Held<Send> start_send(const Data& data, int to, int tag, SendMode mode, MPI_Comm comm)
{
    Held<Send> send = Send::make(data, to, tag, mode, comm);
    send->start();
    return send;
}

int blocking_send(const void* base, std::size_t count, MPI_Datatype type, int to, int tag,
                  SendMode mode, MPI_Comm comm)
{
    return start_send({base, count, type}, to, tag, mode, comm)->wait();
}

void immediate_send(const void* base, std::size_t count, MPI_Datatype type, int to, int tag,
                    SendMode mode, MPI_Comm comm, MPI_Request* request)
{
    *request = start_send({base, count, type}, to, tag, mode, comm).release()->handle();
}

int short_blocking_send(const void* base, std::size_t count, MPI_Datatype type, int to, int tag,
                        SendMode mode, MPI_Comm comm) noexcept
{
    if (try_inject({base, count, type}, to, tag, mode, comm))
        return MPI_SUCCESS;
    return entry<blocking_send>(base, count, type, to, tag, mode, comm);
}

int short_immediate_send(const void* base, std::size_t count, MPI_Datatype type, int to, int tag,
                         SendMode mode, MPI_Comm comm, MPI_Request* request) noexcept
{
    *request = &ompi_request_empty;
    if (try_inject({base, count, type}, to, tag, mode, comm))
        return MPI_SUCCESS;
    return entry<immediate_send>(base, count, type, to, tag, mode, comm, request);
}

void persistent_send(const void* base, std::size_t count, MPI_Datatype type, int to, int tag,
                     SendMode mode, MPI_Comm comm, MPI_Request* request)
{
    *request = Send::make({base, count, type}, to, tag, mode, comm, true).release()->handle();
}

} // namespace

void offer_sends(mca_pml_base_module_t& module)
{
    module.pml_send = short_blocking_send;
    module.pml_isend = short_immediate_send;
    module.pml_isend_init = entry<persistent_send>;
}

void free_spare_sends()
{
    Pool<Send>::clear();
}

} // namespace weft::ompi
