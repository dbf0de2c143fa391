// An operation that MPI can wait for.
#pragma once

#include <memory>

#include "endpoint.h"
#include "open_mpi.h"
#include "operation.h"
#include "threads.h"

namespace weft::ompi {

// Whether a blocking call may simply poll: no other thread does, and no fault can end its wait.
inline bool waits_alone()
{
    return !opal_using_threads() && !tolerates_faults();
}

// It has a pml's fields because Open MPI's fault tolerance reads a request's peer and tag there.
class Request : public Operation, protected mca_pml_base_request_t {
public:
    struct Release {
        void operator()(Request* request) const { request->release(); }
    };

    ~Request() override;

    static Request& of(MPI_Request handle)
    {
        return static_cast<Request&>(*reinterpret_cast<mca_pml_base_request_t*>(handle));
    }
    MPI_Request handle() { return &req_ompi; }

    // Its maker holds it, and so does weft while it is active. Either may let go first.
    void release()
    {
        if (holders_.add(-1) == 0)
            recycle();
    }

    // Returns its error class.
    int wait()
    {
        if (!waits_alone())
            return wait_as_open_mpi_does();
        endpoint->progress_until([&] { return REQUEST_COMPLETE(&req_ompi); });
        return status().MPI_ERROR;
    }

    ompi_status_public_t& status() { return req_ompi.req_status; }

protected:
    explicit Request(ompi_request_type_t type);

    // Makes it new. It keeps the communicator alive, if there is one.
    void open(MPI_Comm comm, bool is_persistent = false)
    {
        holders_.set(1);
        req_comm = req_ompi.req_mpi_object.comm = comm;
        if (comm)
            OBJ_RETAIN(comm);
        OMPI_REQUEST_INIT(&req_ompi, is_persistent);
    }

    void activate()
    {
        holders_.add(1);
        req_ompi.req_state = OMPI_REQUEST_ACTIVE;
        req_ompi.req_complete = REQUEST_PENDING;
        status().MPI_ERROR = MPI_SUCCESS;
        status()._cancelled = 0;
    }

    void complete()
    {
        ompi_request_complete(&req_ompi, true);
        release();
    }

    void record_failure(int fabric_error);
    bool is_abandoned() const { return holders_.get() == 1; }

    // Undoes open().
    void close()
    {
        OMPI_REQUEST_FINI(&req_ompi);
        if (req_comm)
            OBJ_RELEASE(req_comm);
    }

    // Nothing holds it any more.
    virtual void recycle()
    {
        close();
        delete this;
    }

    Count holders_;

private:
    int wait_as_open_mpi_does();
};

template <class Kind>
using Held = std::unique_ptr<Kind, Request::Release>;

// Keeps finished requests for reuse, which spares each call Open MPI's constructors.
template <class Kind>
class Pool {
public:
    static Kind& take()
    {
        const auto lock = lock_if_threaded(mutex_);
        Kind* request = take_alone();
        if (!request)
            throw std::bad_alloc{};
        return *request;
    }

    static void give(Kind& request)
    {
        const auto lock = lock_if_threaded(mutex_);
        give_alone(request);
    }

    // These two are for a sole thread. Null if there is no memory.
    static Kind* take_alone() { return first_ ? std::exchange(first_, first_->next_free) : make(); }
    static void give_alone(Kind& request) { request.next_free = std::exchange(first_, &request); }

    static void clear()
    {
        while (first_)
            delete &take();
    }

private:
    [[gnu::cold, gnu::noinline]] static Kind* make() { return new (std::nothrow) Kind; }

    static inline std::mutex mutex_;
    static inline Kind* first_ = nullptr;
};

} // namespace weft::ompi
