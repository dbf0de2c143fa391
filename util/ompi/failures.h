// What the job learns when weft reports a failure.
#pragma once

#include <rdma/fi_ext_weft.h>

namespace weft::ompi {

// Tells the user, or with fault tolerance tells Open MPI which process is gone.
void report_failure(const fi_weft_error& details, const char* text) noexcept;

// For a send that has failed after MPI has called it complete. No call can return the error any
// more, so MPI makes it fatal.
void report_lost_message(int fabric_error) noexcept;

} // namespace weft::ompi
