// The settings, as libfabric's parameters give them.
#pragma once

#include "base/settings.h"

struct fi_provider;

namespace weft {

// Comes before the others. The provider must outlive them.
void define_parameters(fi_provider& provider);

// The settings as they are now. Throws an Error that names any that cannot be used.
Settings current_settings();
// Null if it is not set.
const char* given_value_of(const Setting& setting);

} // namespace weft
