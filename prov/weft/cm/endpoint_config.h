// What an endpoint of any kind is given when it is opened: its settings, counters and address.
#pragma once

#include "cm/identity.h"
#include "cm/peers/address_format.h"

namespace weft {

struct EndpointConfig : LinkUser {
    AddressFormat format;
    Identity identity;
};

} // namespace weft
