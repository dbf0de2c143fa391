#include "discovery.h"

#include "cli/failure.h"

#include <rdma/fi_errno.h>

#include <strings.h>

namespace weft::bench {
namespace {

fi_threading threading_hint(Threading threading)
{
    if (threading == Threading::domain)
        return FI_THREAD_DOMAIN;
    return threading == Threading::completion ? FI_THREAD_COMPLETION : FI_THREAD_SAFE;
}

Info make_hints(const std::string& provider, const Setup& setup)
{
    Info hints = hints_for(provider);
    hints->caps = setup.matching == Matching::untagged ? FI_MSG : FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->tx_attr->iov_limit = hints->rx_attr->iov_limit = setup.two_iovecs ? 2 : 1;
    hints->domain_attr->threading = threading_hint(setup.threading);
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY;
    if (setup.on_device) {
        hints->caps |= FI_HMEM;
        hints->domain_attr->mr_mode |= FI_MR_HMEM;
    }
    return hints;
}

// Returns a list, or null if there is none.
Info all_entries(const fi_info& hints, const char* source)
{
    fi_info* entries = nullptr;
    const int result = fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), source, nullptr,
                                  source ? FI_SOURCE : 0, &hints, &entries);
    if (result == -FI_ENODATA)
        return nullptr;
    if (result != 0)
        throw Failure(Status::unavailable, std::string("fi_getinfo: ") + fi_strerror(-result));
    return Info(entries);
}

// Returns null if there is none.
Info best_entry(const fi_info& hints, const char* source)
{
    const Info entries = all_entries(hints, source);
    if (!entries)
        return nullptr;

    // A provider's own endpoint is preferred to a utility provider's that is layered on it.
    for (const fi_info* entry = entries.get(); entry; entry = entry->next)
        if (strcasecmp(entry->fabric_attr->prov_name, hints.fabric_attr->prov_name) == 0)
            return duplicate(entry);
    return duplicate(entries.get());
}

// Where addresses are strings, a source is the endpoint's name, and both sides would share it.
bool binds_to(const std::string& source, const fi_info& entry)
{
    return source != any_source && entry.addr_format != FI_ADDR_STR;
}

} // namespace

Info discover(const std::string& provider, const std::string& source, const Setup& setup)
{
    const Info hints = make_hints(provider, setup);
    Info unbound = best_entry(*hints, nullptr);
    if (!unbound)
        throw Failure(Status::unavailable, "libfabric " + running_libfabric_version() +
                                               " has no provider \"" + provider +
                                               "\" that can do this; check FI_PROVIDER_PATH" +
                                               (setup.on_device ? " and FI_HMEM" : "") +
                                               ", or ask why with FI_LOG_LEVEL=info");

    if (!binds_to(source, *unbound))
        return unbound;
    Info bound = best_entry(*hints, source.c_str());
    if (!bound)
        throw Failure(Status::unavailable, "the provider cannot use the address " + source +
                                               "; give another with --source, or --source any");
    return bound;
}

Info rediscover(const Identity& original, const std::string& source, const Setup& setup,
                Capability capability)
{
    const Info hints = make_hints(original.provider, setup);
    if (capability == Capability::rma) {
        hints->caps |= FI_RMA;
        hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
        hints->tx_attr->rma_iov_limit = hints->tx_attr->iov_limit;
    } else if (capability == Capability::atomics) {
        hints->caps |= FI_ATOMIC;
    } else if (is_collective(capability)) {
        hints->caps |= FI_COLLECTIVE;
    } else if (capability == Capability::contexts) {
        hints->caps |= FI_NAMED_RX_CTX;
        hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = max_threads;
        hints->domain_attr->threading = FI_THREAD_COMPLETION;
    } else if (capability != Capability::layouts && capability != Capability::silent) {
        hints->addr_format = FI_SOCKADDR_IN;
    }

    Info entries = all_entries(*hints, nullptr);
    if (entries && binds_to(source, *entries))
        entries = all_entries(*hints, source.c_str());

    // Asked for what a provider lacks, libfabric offers a layer over it: another contestant.
    for (const fi_info* entry = entries.get(); entry; entry = entry->next)
        if (entry->fabric_attr->prov_name == original.provider &&
            domain_name(*entry) == original.domain)
            return duplicate(entry);
    return nullptr;
}

std::string domain_name(const fi_info& entry)
{
    return entry.domain_attr->name ? entry.domain_attr->name : "";
}

} // namespace weft::bench
