#include "fabric.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "error.h"

namespace weft::ompi {
namespace {

// Open MPI loads every installed component into every job, and libfabric can take 0.2 s to load.
// So it is not linked, but opened for a job that uses weft. It then stays.
void* libfabric_symbol(const char* name)
{
    static void* const library = dlopen("libfabric.so.1", RTLD_NOW);
    void* symbol = library ? dlsym(library, name) : nullptr;
    if (!symbol) {
        const char* reason = dlerror();
        fail(MPI_ERR_OTHER, std::string{"cannot load libfabric: "} + (reason ? reason : name));
    }
    return symbol;
}

#define LIBFABRIC(function) reinterpret_cast<decltype(&(function))>(libfabric_symbol(#function))

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

// Null if there is none.
Info find_weft(bool with_device_memory)
{
    const Info hints{LIBFABRIC(fi_dupinfo)(nullptr), LIBFABRIC(fi_freeinfo)};
    if (!hints || !(hints->fabric_attr->prov_name = strdup("weft")))
        throw std::bad_alloc{};
    hints->caps = FI_TAGGED | FI_DIRECTED_RECV | FI_COLLECTIVE | FI_RMA | FI_ATOMIC;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order =
        FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR |
        FI_ORDER_ATOMIC_WAW;
    hints->domain_attr->av_type = FI_AV_TABLE;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    // It takes no lock until a second thread calls, and a later session may bring one.
    hints->domain_attr->threading = FI_THREAD_SAFE;
    if (with_device_memory) {
        hints->caps |= FI_HMEM;
        hints->domain_attr->mr_mode |= FI_MR_HMEM;
    }

    fi_info* found = nullptr;
    if (LIBFABRIC(fi_getinfo)(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &found) != 0)
        found = nullptr;
    return {found, hints.get_deleter()};
}

template <class Fid>
void open_handle(Handle<Fid>& handle, const char* action, auto call)
{
    Fid* opened = nullptr;
    check_fabric(call(&opened), action);
    handle.reset(opened);
}

} // namespace

void check_fabric(long result, const char* action)
{
    if (result >= 0)
        return;
    const int error = static_cast<int>(-result);
    fail(error_class_of(error),
         std::string{"cannot "} + action + ": " + LIBFABRIC(fi_strerror)(error));
}

Fabric::Fabric(bool wants_device_memory)
{
    Info info = find_weft(wants_device_memory);
    if (!info && wants_device_memory)
        info = find_weft(false);
    if (!info)
        fail(MPI_ERR_OTHER, "libfabric does not offer weft; weft_info tells why");
    has_device_memory = info->caps & FI_HMEM;
    inject_size = info->tx_attr->inject_size;
    open_handle(fabric, "open the fabric",
                [&](auto** out) { return LIBFABRIC(fi_fabric)(info->fabric_attr, out, nullptr); });
    open_handle(domain, "open a domain",
                [&](auto** out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });

    void* table = nullptr;
    check_fabric(fi_open_ops(&domain->fid, FI_WEFT_OPS_1, 0, &table, nullptr),
                 "open weft's extension");
    weft = static_cast<const fi_weft_ops*>(table);
    if (weft->size < sizeof *weft)
        fail(MPI_ERR_OTHER, "the plugin that libfabric has found is older than these components");

    open_handle(addresses, "open an address vector", [&](auto** out) {
        fi_av_attr attributes{};
        return fi_av_open(domain.get(), &attributes, out, nullptr);
    });
    open_handle(events, "open an event queue", [&](auto** out) {
        fi_eq_attr attributes{};
        return fi_eq_open(fabric.get(), &attributes, out, nullptr);
    });
    open_handle(completions, "open a completion queue", [&](auto** out) {
        fi_cq_attr attributes{};
        attributes.format = FI_CQ_FORMAT_TAGGED;
        return fi_cq_open(domain.get(), &attributes, out, nullptr);
    });
    open_handle(ep, "open an endpoint",
                [&](auto** out) { return fi_endpoint(domain.get(), info.get(), out, nullptr); });
    check_fabric(fi_ep_bind(ep.get(), &addresses->fid, 0), "bind the address vector");
    check_fabric(fi_ep_bind(ep.get(), &events->fid, 0), "bind the event queue");
    check_fabric(fi_ep_bind(ep.get(), &completions->fid, FI_TRANSMIT | FI_RECV),
                 "bind the completion queue");
    check_fabric(fi_enable(ep.get()), "enable the endpoint");
}

} // namespace weft::ompi
