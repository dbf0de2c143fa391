// The plugin's one entry point.
#include "api/attributes.h"

#include <rdma/providers/fi_prov.h>

#include "api/entry.h"
#include "api/fabric_ops.h"
#include "api/getinfo.h"
#include "base/log.h"
#include "base/os/background_thread.h"
#include "base/os/topology.h"
#include "base/parameters.h"
#include "config.h"
#include "mem/memory_monitor.h"
#include "worker/exit_flush.h"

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
    ExitFlush::run_all();
    BackgroundThread::stop_all();
    MemoryMonitor::stop_all();
    forget_topology();
}

fi_provider provider{.version = version_from(PACKAGE_VERSION),
                     .fi_version = 0,
                     .context = {},
                     .name = attr::provider_name,
                     .getinfo = entry<getinfo>,
                     .fabric = entry<open_fabric>,
                     .cleanup = cleanup};

} // namespace

} // namespace weft

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() noexcept
{
    using namespace weft;
    // The core skips a provider older than the version asked for. What later versions add, weft
    // refuses hint by hint and flag by flag.
    provider.fi_version = fi_version();
    log::attach(provider);
    name_links();
    ForkHandler::install();
    define_parameters(provider);
    return &provider;
}
