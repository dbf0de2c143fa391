// What weft would use on this host, and why it would leave the rest out.
#pragma once

#include <rdma/fi_ext_weft.h>

namespace weft {

extern const fi_weft_survey survey_ops;

} // namespace weft
