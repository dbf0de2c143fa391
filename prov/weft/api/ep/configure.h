// Makes an endpoint's configuration from its fi_info and the settings.
#pragma once

#include "cm/endpoint_config.h"

namespace weft {

// With `inherited`, that is the address. `domain_key` gives way to any auth_key in the `info`.
// What the user has to mend goes to stderr as well as into the Error.
EndpointConfig configure_endpoint(const fi_info& info, AddressFormat format,
                                  const std::string& domain_key,
                                  const Identity* inherited = nullptr, bool listens = true);

// As fi_setname.
int rename_endpoint(EndpointConfig& config, const void* address, std::size_t size,
                    bool listens = true);

} // namespace weft
