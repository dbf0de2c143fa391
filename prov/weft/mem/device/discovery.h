// Whether this process is offered device memory, and through which driver.
#pragma once

#include "mem/device/driver.h"

namespace weft::device {

// Throws an Error that says why there is none.
const Driver& find_driver();

// Whether FI_HMEM_DISABLE_P2P keeps every transfer off other processes' devices.
bool is_p2p_disabled();

} // namespace weft::device
