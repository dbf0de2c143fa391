#pragma once

#include "base/settings.h"

namespace weft {

// Of the provider, and of its one fabric and its one domain.
inline constexpr const char* provider_name = "weft";

// The settings as they are now. Throws an Error that names any that cannot be used.
Settings current_settings();
// Null if it is not set.
const char* given_value_of(const Setting& setting);

} // namespace weft
