#include "short_receive.h"

#include <rdma/fi_tagged.h>

#include <algorithm>
#include <span>

#include "buffer.h"
#include "communicator.h"
#include "receive.h"
#include "request.h"

namespace weft::ompi {
namespace {

// What these stand in front of.
mca_pml_base_module_t full_pml;
ompi_request_fns_t full_waits;

[[gnu::always_inline]] inline bool is_short(const Data& data, fi_addr_t from)
{
    return data.is_surely_plain() && from != Communicator::unknown && waits_alone();
}

[[gnu::always_inline]] inline void post_plain(Operation& operation, const Data& data,
                                              const Pattern& pattern)
{
    if (const ssize_t error =
            fi_trecv(endpoint->ep.get(), data.first_byte(), data.size(), nullptr, pattern.from,
                     pattern.tag, pattern.ignore, operation.context())) [[unlikely]]
        operation.refuse(error);
}

// It saves 130 of a Receive's 250 instructions.
class PlainReceive final : public Request {
public:
    PlainReceive() : Request(OMPI_REQUEST_PML)
    {
        req_type = MCA_PML_REQUEST_RECV;
        OMPI_REQUEST_INIT(&req_ompi, false);
        req_ompi.req_cancel = cancel_receive;
        req_ompi.req_free = free;
    }

    static bool is_one(MPI_Request handle) { return handle->req_free == free; }

    static int free(MPI_Request* handle)
    {
        auto& receive = static_cast<PlainReceive&>(of(std::exchange(*handle, MPI_REQUEST_NULL)));
        if (receive.holders_.add_alone(-1) == 0)
            receive.recycle();
        return OMPI_SUCCESS;
    }

    [[gnu::always_inline]] void start(const Data& data, const Pattern& pattern, int source, int tag,
                                      MPI_Comm comm)
    {
        auto& references = reinterpret_cast<opal_object_t*>(comm)->obj_reference_count;
        references = references + 1;
        holders_.set(2);
        req_ompi.req_mpi_object.comm = comm;
        req_ompi.req_state = OMPI_REQUEST_ACTIVE;
        req_ompi.req_complete = REQUEST_PENDING;
        status().MPI_SOURCE = source;
        status().MPI_TAG = tag;
        status().MPI_ERROR = MPI_SUCCESS;
        post_plain(*this, data, pattern);
    }

    void finish(const Completion& completion, int error) override
    {
        if (error != 0 || req_ompi.req_complete_cb || is_abandoned() || opal_using_threads())
            [[unlikely]]
            return finish_in_full(completion, error);
        describe_message(status(), completion);
        holders_.set(1);
        auto* waiter = static_cast<ompi_wait_sync_t*>(const_cast<void*>(req_ompi.req_complete));
        req_ompi.req_complete = REQUEST_COMPLETED;
        if (waiter)
            waiter->count = waiter->count - 1;
    }

    PlainReceive* next_free = nullptr;

private:
    [[gnu::noinline]] void finish_in_full(const Completion& completion, int error)
    {
        const MPI_Status posted = status();
        describe_message(status(), completion);
        if (error != 0)
            describe_failure(status(), error, posted.MPI_SOURCE, posted.MPI_TAG);
        complete();
    }

    void recycle() override
    {
        MPI_Comm comm = req_ompi.req_mpi_object.comm;
        auto& references = reinterpret_cast<opal_object_t*>(comm)->obj_reference_count;
        if (req_ompi.req_f_to_c_index != MPI_UNDEFINED || references == 1 || opal_using_threads())
            [[unlikely]]
            return recycle_in_full();
        references = references - 1;
        req_ompi.req_state = OMPI_REQUEST_INVALID;
        Pool<PlainReceive>::give_alone(*this);
    }

    [[gnu::noinline]] void recycle_in_full()
    {
        req_comm = req_ompi.req_mpi_object.comm;
        close();
        Pool<PlainReceive>::give(*this);
    }
};

int short_immediate_receive(void* base, std::size_t count, MPI_Datatype type, int source, int tag,
                            MPI_Comm comm, MPI_Request* request) noexcept
{
    const Communicator& communicator = Communicator::of(comm);
    const fi_addr_t from = communicator.known_address(source);
    const Data data{base, count, type};
    PlainReceive* receive = is_short(data, from) ? Pool<PlainReceive>::take_alone() : nullptr;
    if (!receive) [[unlikely]]
        return full_pml.pml_irecv(base, count, type, source, tag, comm, request);
    *request = receive->handle();
    receive->start(data, communicator.pattern_at(from, tag), source, tag, comm);
    return MPI_SUCCESS;
}

int short_blocking_receive(void* base, std::size_t count, MPI_Datatype type, int source, int tag,
                           MPI_Comm comm, MPI_Status* result) noexcept
{
    const Communicator& communicator = Communicator::of(comm);
    const fi_addr_t from = communicator.known_address(source);
    const Data data{base, count, type};
    if (!is_short(data, from)) [[unlikely]]
        return full_pml.pml_recv(base, count, type, source, tag, comm, result);

    Awaited receive;
    post_plain(receive, data, communicator.pattern_at(from, tag));
    endpoint->await(receive);
    if (receive.error == 0) [[likely]] {
        if (result != MPI_STATUS_IGNORE)
            describe_message(*result, receive.completion);
        return MPI_SUCCESS;
    }
    MPI_Status status{};
    describe_message(status, receive.completion);
    describe_failure(status, receive.error, source, tag);
    give_status(status, result);
    return status.MPI_ERROR;
}

// ---- Waiting. Open MPI's own polls every component, and takes 60 instructions for each request.

// Returns false for any other kind of request, and as soon as anything fails.
template <std::size_t batch>
[[gnu::always_inline]] inline bool try_await(MPI_Request handle)
{
    if (handle == &ompi_request_empty)
        return true;
    if (!PlainReceive::is_one(handle))
        return false;
    while (!REQUEST_COMPLETE(handle)) {
        if (!endpoint->try_poll<batch>())
            return false;
    }
    return handle->req_status.MPI_ERROR == MPI_SUCCESS;
}

[[gnu::always_inline]] inline void retire(MPI_Request& handle)
{
    if (handle == &ompi_request_empty)
        handle = MPI_REQUEST_NULL;
    else
        PlainReceive::free(&handle);
}

[[gnu::flatten]] int short_wait(MPI_Request* handle, MPI_Status* result)
{
    // A reader that takes all it can follows the writer so closely that they fight over each line.
    // A small batch lets the caller work meanwhile, and gives a sixth more messages.
    if (opal_using_threads() || !try_await<8>(*handle))
        return full_waits.req_wait(handle, result);
    give_status((*handle)->req_status, result);
    retire(*handle);
    return MPI_SUCCESS;
}

[[gnu::flatten]] int short_wait_all(std::size_t count, MPI_Request* handles, MPI_Status* results)
{
    const std::span all{handles, count};
    // The end of a burst of injects stays behind for more, until the next poll.
    if (std::ranges::all_of(all, [](MPI_Request handle) { return REQUEST_COMPLETE(handle); }))
        endpoint->progress();
    if (opal_using_threads() || !std::all_of(all.begin(), all.end(), try_await<32>))
        return full_waits.req_wait_all(count, handles, results);
    for (MPI_Request& handle : all) {
        if (results != MPI_STATUSES_IGNORE)
            *results++ = handle->req_status;
        retire(handle);
    }
    return MPI_SUCCESS;
}

} // namespace

void add_short_receives(mca_pml_base_module_t& module)
{
    full_pml = module;
    module.pml_recv = short_blocking_receive;
    module.pml_irecv = short_immediate_receive;
    full_waits = ompi_request_functions;
    ompi_request_functions.req_wait = short_wait;
    ompi_request_functions.req_wait_all = short_wait_all;
}

void remove_short_receives()
{
    ompi_request_functions = full_waits;
    Pool<PlainReceive>::clear();
}

} // namespace weft::ompi
