#include "variables.h"

#include <string>

#include "endpoint.h"

namespace weft::ompi {
namespace {

int read_variable(const mca_base_pvar_t* variable, void* value, void*)
{
    std::uint64_t total = 0;
    if (!endpoint ||
        endpoint->weft->counter_read(endpoint->ep.get(), static_cast<const char*>(variable->ctx),
                                     FI_WEFT_LINK_ALL, &total) != 0)
        return OMPI_ERR_NOT_AVAILABLE;
    *static_cast<unsigned long long*>(value) = total;
    return OMPI_SUCCESS;
}

} // namespace

void register_counters(const mca_base_component_t& component)
{
    for (std::size_t index = 0; const char* name = endpoint->weft->counter_name(index); ++index) {
        const std::string description =
            std::string{"The counter "} + name + " of fi_weft(7), summed over all links";
        mca_base_component_pvar_register(
            &component, name, description.c_str(), OPAL_INFO_LVL_4, MCA_BASE_PVAR_CLASS_COUNTER,
            MCA_BASE_VAR_TYPE_UNSIGNED_LONG_LONG, nullptr, MCA_BASE_VAR_BIND_NO_OBJECT,
            static_cast<mca_base_pvar_flag_t>(MCA_BASE_PVAR_FLAG_READONLY |
                                              MCA_BASE_PVAR_FLAG_CONTINUOUS |
                                              MCA_BASE_PVAR_FLAG_IWG),
            read_variable, nullptr, nullptr, const_cast<char*>(name));
    }
}

} // namespace weft::ompi
