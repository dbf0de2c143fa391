#include "error.h"

#include <rdma/fi_errno.h>

#include <cstdio>

namespace weft::ompi {

void tell_user(std::string_view text)
{
    std::fprintf(stderr, "weft: rank %u: %.*s\n", OPAL_PROC_MY_NAME.vpid,
                 static_cast<int>(text.size()), text.data());
}

void fail(int code, std::string_view text)
{
    tell_user(text);
    throw Error{code};
}

int error_class_of(int fabric_error)
{
    switch (fabric_error) {
    case 0:
        return MPI_SUCCESS;
    case FI_ETRUNC:
        return MPI_ERR_TRUNCATE;
    case FI_ENOMEM:
        return MPI_ERR_NO_MEM;
    case FI_EINVAL:
        return MPI_ERR_ARG;
#if OPAL_ENABLE_FT_MPI
    case FI_ECONNRESET:
    case FI_EHOSTUNREACH:
    case FI_ESHUTDOWN:
    case FI_ETIMEDOUT:
        return MPI_ERR_PROC_FAILED;
#endif
    default:
        return MPI_ERR_OTHER;
    }
}

} // namespace weft::ompi
