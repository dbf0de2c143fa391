#include "request.h"

#include "error.h"

namespace weft::ompi {

Request::Request(ompi_request_type_t type) : mca_pml_base_request_t{}
{
    OBJ_CONSTRUCT(&req_ompi, ompi_request_t);
    req_ompi.req_type = type;
    req_ompi.req_status = ompi_status_empty;
    req_ompi.req_free = [](MPI_Request* handle) -> int {
        of(std::exchange(*handle, MPI_REQUEST_NULL)).release();
        return OMPI_SUCCESS;
    };
}

Request::~Request()
{
    OBJ_DESTRUCT(&req_ompi);
}

// With fault tolerance, Open MPI may have given it a cause already.
void Request::record_failure(int fabric_error)
{
    if (status().MPI_ERROR == MPI_SUCCESS)
        status().MPI_ERROR = error_class_of(fabric_error);
}

// All threads but one sleep there, and it looks out for faults.
int Request::wait_as_open_mpi_does()
{
    ompi_request_wait_completion(&req_ompi);
#if OPAL_ENABLE_FT_MPI
    // A member has died, and a receive from any source may be waiting for that one.
    if (!REQUEST_COMPLETE(&req_ompi)) {
        ompi_request_cancel(&req_ompi);
        endpoint->progress_until([&] { return REQUEST_COMPLETE(&req_ompi); });
        opal_atomic_rmb();
        if (status()._cancelled)
            return MPI_ERR_PROC_FAILED;
    }
#endif
    return status().MPI_ERROR;
}

} // namespace weft::ompi
