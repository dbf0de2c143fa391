#pragma once

#include "mem/device/driver.h"

namespace weft::device::cuda {

// Loads and starts NVIDIA's driver. Throws an Error that says why it has no device to offer.
const Driver& load();

} // namespace weft::device::cuda
