#include "adapters.h"

#include "objects.h"
#include "process.h"

#include <glob.h>

#include <cstdlib>

namespace weft::test {
namespace {

bool has_active_port()
{
    glob_t states{};
    bool active = false;
    if (glob("/sys/class/infiniband/*/ports/*/state", 0, nullptr, &states) == 0) {
        for (const char* path : std::span{states.gl_pathv, states.gl_pathc})
            active = active || contents_of(path).starts_with("4: ACTIVE");
    }
    globfree(&states);
    return active;
}

} // namespace

bool adapter_expected()
{
    static const bool expected = in_guest() || has_active_port();
    return expected;
}

void use_adapters()
{
    const char* interfaces = std::getenv("FI_WEFT_IFACE");
    if (interfaces != nullptr && std::string_view{interfaces} == "lo")
        unsetenv("FI_WEFT_IFACE");

    const Setting only_verbs{"FI_WEFT_LINKS", "verbs"};
    if (find_info(weft_hints().get()))
        return;
    if (in_guest())
        fail("weft finds no adapter in the guest");
    skip("weft finds no adapter, or was built without verbs");
}

} // namespace weft::test
