// What an endpoint of any kind is given when it is opened: its settings, adapters and address.
#pragma once

#include "base/published_counters.h"
#include "cm/identity.h"
#include "cm/peers/address_format.h"
#include "link/verbs/adapter.h"

namespace weft {

struct EndpointConfig {
    // With `inherited`, that is the address. `domain_key` gives way to any auth_key in the `info`.
    // What the user has to mend goes to stderr as well as into the Error.
    static EndpointConfig open(const fi_info& info, AddressFormat format,
                               const std::string& domain_key, const Identity* inherited = nullptr,
                               bool takes_first_calls = true);

    // As fi_setname.
    int rename(const void* address, std::size_t size, bool takes_first_calls = true);

    Settings settings;
    std::vector<verbs::Adapter> adapters;
    AddressFormat format;
    Identity identity;
    std::shared_ptr<PublishedCounters> counters;
};

} // namespace weft
