// Makes an endpoint's configuration from its fi_info, the settings and its options.
#pragma once

#include <rdma/fi_errno.h>

#include <array>
#include <cstring>
#include <utility>

#include "api/attributes.h"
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

// What fi_setopt changes and fi_getopt reads, for every handle but a passive endpoint.
class EndpointOptions {
public:
    explicit EndpointOptions(const attr::Kind& kind = attr::kinds.front());

    int get(int level, int option, void* value, std::size_t* size, bool has_device_memory) const;
    // `config` is null if the endpoint's links can no longer change.
    int set(int level, int option, const void* value, std::size_t size,
            const EndpointConfig* config, bool has_device_memory);

    // Comes before the endpoint accepts or makes its first connection.
    void apply_to(EndpointConfig& config) const;

    std::size_t min_multi_recv() const { return min_multi_recv_; }

private:
    int permit_shared_memory(bool is_permitted, const EndpointConfig* config);

    const attr::Kind* kind_;
    std::size_t min_multi_recv_ = 64;
    std::array<std::size_t, 8> sizes_; // by option, from FI_OPT_MAX_MSG_SIZE on
    int device_p2p_;
    bool permits_shared_memory_ = true;
};

// The end of an fi_getopt.
template <class Value>
int give_option(Value known, void* value, std::size_t* size)
{
    if (!value || !size)
        return -FI_EINVAL;
    if (std::exchange(*size, sizeof known) < sizeof known)
        return -FI_ETOOSMALL;
    std::memcpy(value, &known, sizeof known);
    return 0;
}

} // namespace weft
