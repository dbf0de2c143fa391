// The plugin's one entry point, and the settings as libfabric's parameters give them.
#include "api/provider.h"

#include <rdma/providers/fi_prov.h>

#include "api/fabric.h"
#include "api/getinfo.h"
#include "base/background_thread.h"
#include "base/log.h"
#include "base/topology.h"
#include "base/unmap_watch.h"
#include "config.h"

namespace weft {
namespace {

// Takes "major.minor.patch".
consteval std::uint32_t version_from(std::string_view text)
{
    std::array<std::uint32_t, 3> parts{};
    std::size_t part = 0;
    for (const char character : text) {
        if (character == '.')
            ++part;
        else
            parts[part] = 10 * parts[part] + (character - '0');
    }
    return FI_VERSION(parts[0], parts[1]);
}

void cleanup() noexcept
{
    const NoCancel no_cancel;
    BackgroundThread::stop_all();
    UnmapWatch::stop_all();
    forget_topology();
}

fi_provider provider{.version = version_from(PACKAGE_VERSION),
                     .fi_version = 0,
                     .context = {},
                     .name = provider_name,
                     .getinfo = entry<getinfo>,
                     .fabric = entry<Fabric::open>,
                     .cleanup = cleanup};

} // namespace

const char* given_value_of(const Setting& setting)
{
    if (setting.is_secret) // libfabric would log it.
        return std::getenv(concat("FI_WEFT_", setting.name).c_str());
    char* value = nullptr;
    return fi_param_get(&provider, setting.name, &value) == 0 ? value : nullptr;
}

Settings current_settings()
{
    return read_settings(given_value_of);
}

} // namespace weft

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() noexcept
{
    using namespace weft;
    // The core skips a provider older than the version asked for. What later versions add, weft
    // refuses hint by hint and flag by flag.
    provider.fi_version = fi_version();
    log::attach(provider);
    Uninherited::watch_for_forks();
    // All as strings: libfabric would read "64k" as 64.
    for (const Setting& setting : settings_table()) {
        fi_param_define(&provider, setting.name, FI_PARAM_STRING, "%s (default: %s)", setting.help,
                        *setting.default_value ? setting.default_value : "empty");
    }
    return &provider;
}
