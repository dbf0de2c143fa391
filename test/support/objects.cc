#include "objects.h"

#include "mirror.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace weft::test {
namespace {

// libfabric takes a tenth of a second to start, which no case should pay again.
void start_libfabric()
{
    fi_param* params = nullptr;
    int count = 0;
    if (fi_getparams(&params, &count) == 0)
        fi_freeparams(params);
}

// Keeps traffic on loopback even when a program is run by hand.
[[maybe_unused]] const bool prepared =
    setenv("FI_WEFT_IFACE", "lo", 0) == 0 && before_cases(start_libfabric);

void assign(const char* name, const char* value)
{
    if (value != nullptr)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

fi_wait_obj waitable(fi_wait_obj wanted)
{
    return wanted == FI_WAIT_NONE ? FI_WAIT_UNSPEC : wanted;
}

} // namespace

void Release::close_or_abort(fid* object)
{
    if (const int result = fi_close(object); result != 0) {
        std::fprintf(stderr, "fi_close of class %zu: %s\n", object->fclass, fi_strerror(-result));
        std::abort();
    }
}

Info weft_hints()
{
    Info hints{fi_allocinfo()};
    hints->fabric_attr->prov_name = strdup("weft");
    return hints;
}

Info hints_for(const Options& options)
{
    Info hints = weft_hints();
    hints->caps = options.caps | (runs_on_device() ? FI_HMEM : 0);
    hints->addr_format = options.addr_format;
    hints->ep_attr->type = options.type;
    hints->tx_attr->op_flags = options.tx_op_flags;
    hints->rx_attr->op_flags = options.rx_op_flags;
    hints->domain_attr->threading = options.threading;
    hints->domain_attr->av_type = options.av_type;
    hints->domain_attr->mr_mode = options.mr_mode | (hints->caps & FI_HMEM ? FI_MR_HMEM : 0);
    hints->domain_attr->data_progress = options.progress;
    return hints;
}

Info find_info(const fi_info* hints, const char* node, const char* service, std::uint64_t flags,
               Where where)
{
    fi_info* found = nullptr;
    const int result = fi_getinfo(api_version, node, service, flags, hints, &found);
    if (result != 0 && result != -FI_ENODATA)
        fail(std::string{"fi_getinfo: "} + fi_strerror(-result), where);
    return Info{result == 0 ? found : nullptr};
}

Domain::Domain(const Options& options)
    : options{options}, info{find_info(hints_for(options).get(), options.node, options.service,
                                       options.node || options.service ? FI_SOURCE : 0)}
{
    if (!info)
        fail("fi_getinfo does not find weft; is libweft-fi.so in FI_PROVIDER_PATH?");
    if (options.queue_size != 0) // As a hint it would only be a minimum.
        info->tx_attr->size = info->rx_attr->size = options.queue_size;
    fid_fabric* opened_fabric = nullptr;
    CHECK_EQ(fi_fabric(info->fabric_attr, &opened_fabric, nullptr), 0);
    fabric.reset(opened_fabric);
    fid_domain* opened_domain = nullptr;
    CHECK_EQ(fi_domain(fabric.get(), info.get(), &opened_domain, nullptr), 0);
    domain.reset(opened_domain);
}

Owned<fid_av> Domain::open_av() const
{
    fi_av_attr attr{};
    attr.type = options.av_type;
    attr.count = 1; // Only a hint.
    attr.rx_ctx_bits = options.caps & FI_NAMED_RX_CTX ? context_bits : 0;
    attr.flags = options.av_flags;
    fid_av* av = nullptr;
    CHECK_EQ(fi_av_open(domain.get(), &attr, &av, nullptr), 0);
    return Owned<fid_av>{av};
}

Owned<fid_cq> Domain::open_cq() const
{
    fi_cq_attr attr{};
    attr.size = options.cq_size;
    attr.format = options.cq_format;
    attr.wait_obj = options.wait_obj;
    attr.wait_cond = options.wait_cond;
    fid_cq* cq = nullptr;
    CHECK_EQ(fi_cq_open(domain.get(), &attr, &cq, nullptr), 0);
    return Owned<fid_cq>{cq};
}

Owned<fid_eq> Domain::open_eq() const
{
    fi_eq_attr attr{};
    attr.flags = FI_WRITE;
    attr.wait_obj = waitable(options.wait_obj);
    fid_eq* eq = nullptr;
    CHECK_EQ(fi_eq_open(fabric.get(), &attr, &eq, nullptr), 0);
    return Owned<fid_eq>{eq};
}

Owned<fid_cntr> Domain::open_counter() const
{
    fi_cntr_attr attr{};
    attr.wait_obj = waitable(options.wait_obj);
    fid_cntr* counter = nullptr;
    CHECK_EQ(fi_cntr_open(domain.get(), &attr, &counter, nullptr), 0);
    return Owned<fid_cntr>{counter};
}

Owned<fid_ep> Domain::open_endpoint() const
{
    fid_ep* ep = nullptr;
    CHECK_EQ(fi_endpoint(domain.get(), info.get(), &ep, nullptr), 0);
    return Owned<fid_ep>{ep};
}

Owned<fid_ep> Domain::open_scalable(int contexts) const
{
    const Info wanted{fi_dupinfo(info.get())};
    wanted->ep_attr->tx_ctx_cnt = wanted->ep_attr->rx_ctx_cnt = contexts;
    fid_ep* ep = nullptr;
    CHECK_EQ(fi_scalable_ep(domain.get(), wanted.get(), &ep, nullptr), 0);
    return Owned<fid_ep>{ep};
}

Owned<fid_ep> Domain::open_srx() const
{
    fid_ep* srx = nullptr;
    CHECK_EQ(fi_srx_context(domain.get(), info->rx_attr, &srx, nullptr), 0);
    return Owned<fid_ep>{srx};
}

Owned<fid_stx> Domain::open_stx() const
{
    fid_stx* stx = nullptr;
    CHECK_EQ(fi_stx_context(domain.get(), info->tx_attr, &stx, nullptr), 0);
    return Owned<fid_stx>{stx};
}

Owned<fid_mr> Domain::open_device_region(std::span<const iovec> pieces, std::uint64_t rights,
                                         std::uint64_t key) const
{
    fi_mr_attr attributes{};
    attributes.mr_iov = pieces.data();
    attributes.iov_count = pieces.size();
    attributes.access = rights;
    attributes.requested_key = key;
    attributes.iface = FI_HMEM_CUDA;
    fid_mr* region = nullptr;
    CHECK_EQ(fi_mr_regattr(domain.get(), &attributes, 0, &region), 0);
    return Owned<fid_mr>{region};
}

Setting::Setting(const char* name, const char* value) : name_{name}
{
    const char* previous = std::getenv(name);
    was_set_ = previous != nullptr;
    previous_ = was_set_ ? previous : "";
    assign(name, value);
}

Setting::~Setting()
{
    assign(name_, was_set_ ? previous_.c_str() : nullptr);
}

} // namespace weft::test
