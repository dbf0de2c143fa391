#include "api/parameters.h"

#include <rdma/providers/fi_prov.h>

#include <cstdlib>

#include "base/text.h"

namespace weft {
namespace {

fi_provider* owner_of_parameters = nullptr;

} // namespace

void define_parameters(fi_provider& provider)
{
    owner_of_parameters = &provider;
    // All as strings: libfabric would read "64k" as 64.
    for (const Setting& setting : settings_table()) {
        fi_param_define(&provider, setting.name, FI_PARAM_STRING, "%s (default: %s)", setting.help,
                        *setting.default_value ? setting.default_value : "empty");
    }
}

const char* given_value_of(const Setting& setting)
{
    if (setting.is_secret) // libfabric would log it.
        return std::getenv(concat("FI_WEFT_", setting.name).c_str());
    char* value = nullptr;
    return fi_param_get(owner_of_parameters, setting.name, &value) == 0 ? value : nullptr;
}

Settings current_settings()
{
    return read_settings(given_value_of);
}

} // namespace weft
