#include "mem/device/discovery.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>

#include "base/configuration.h"
#include "mem/device/cuda.h"

namespace weft::device {
namespace {

struct OtherMake {
    const char* name;
    const char* library;
};

constexpr auto other_makes = std::to_array<OtherMake>({
    {"ROCm", "libhsa-runtime64.so.1"},
    {"Level Zero", "libze_loader.so.1"},
    {"Neuron", "libnrt.so.1"},
    {"SynapseAI", "libSynapse.so"},
});

std::string_view variable(const char* name)
{
    const char* value = std::getenv(name);
    return configuration::trim(value ? value : "");
}

// As in libfabric, a list that starts with ^ names what is left out.
bool is_asked_for(std::string_view name)
{
    const std::string_view list = variable("FI_HMEM");
    return !list.starts_with('^') &&
           std::ranges::any_of(configuration::split_list(list), [&](std::string_view item) {
               return configuration::is_same_word(configuration::trim(item), name);
           });
}

} // namespace

const Driver& find_driver()
{
    if (!is_asked_for("cuda"))
        throw Error(ENODEV, "FI_HMEM in the environment does not name cuda");
    // An MPI library that is granted FI_HMEM hands over the memory of any make. Without it, it
    // copies through the host, which works.
    for (const OtherMake& make : other_makes) {
        if (void* loaded = dlopen(make.library, RTLD_LAZY | RTLD_NOLOAD)) {
            dlclose(loaded);
            throw Error(ENODEV, "this process uses ", make.name, " (", make.library,
                        "), whose memory weft cannot handle");
        }
    }
    dlerror(); // The program is not to find those searches there.
    return cuda::load();
}

bool is_p2p_disabled()
{
    const std::string value = configuration::lower_case(variable("FI_HMEM_DISABLE_P2P"));
    return value == "1" || value == "true" || value == "yes" || value == "on";
}

} // namespace weft::device
