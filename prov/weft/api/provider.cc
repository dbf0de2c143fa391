// The plugin's one entry point, and the calls of a fabric.

#include <rdma/providers/fi_prov.h>
#include <strings.h>

#include "api/attributes.h"
#include "api/cq/completion_queue.h"
#include "api/cq/event_counter.h"
#include "api/cq/event_queue.h"
#include "api/domain_ops.h"
#include "api/entry.h"
#include "api/ep/passive_endpoint.h"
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

int open_domain_with_flags(fid_fabric* fabric, fi_info* info, fid_domain** domain,
                           std::uint64_t flags, void* context)
{
    return flags == 0 ? open_domain(fabric, info, domain, context) : -FI_EBADFLAGS;
}

int try_wait_on(fid_t object)
{
    if (CompletionQueue::is_one(object))
        return CompletionQueue::of(object).try_wait();
    if (EventCounter::is_one(object))
        return EventCounter::of(object).try_wait();
    return EventQueue::is_one(object) ? EventQueue::of(object).try_wait() : -FI_EINVAL;
}

int try_wait(fid_fabric*, fid_t* objects, int count)
{
    if (count < 0 || (!objects && count > 0))
        return -FI_EINVAL;
    int result = 0;
    for (int i = 0; i < count && result == 0; ++i)
        result = try_wait_on(objects[i]);
    return result;
}

constinit fi_ops_fabric fabric_ops{.size = sizeof(fi_ops_fabric),
                                   .domain = entry<open_domain>,
                                   .passive_ep = entry<open_passive_endpoint>,
                                   .eq_open = entry<EventQueue::open>,
                                   .wait_open = not_implemented,
                                   .trywait = entry<try_wait>,
                                   .domain2 = entry<open_domain_with_flags>};

int open_fabric(fi_fabric_attr* attributes, fid_fabric** fabric, void* context)
{
    if (!fabric)
        return -FI_EINVAL;
    if (strcasecmp(attributes->name, attr::provider_name) != 0)
        return -FI_ENODATA;
    *fabric = new Fabric{fabric_ops, ConnectionRequest::reject_all_of, context};
    return 0;
}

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
