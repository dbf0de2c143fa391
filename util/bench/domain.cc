#include "domain.h"

namespace weft::bench {

Domain::Domain(Info description, Capability capability, std::size_t peers)
    : info(std::move(description))
{
    const bool has_contexts = capability == Capability::contexts;
    fi_av_attr av_attr{};
    av_attr.type = info->domain_attr->av_type;
    av_attr.rx_ctx_bits = has_contexts ? context_bits : 0;
    av_attr.count = peers;

    fabric = open<fid_fabric>("open the fabric", [&](auto** opened) {
        return fi_fabric(info->fabric_attr, opened, nullptr);
    });
    domain = open<fid_domain>("open the domain", [&](auto** opened) {
        return fi_domain(fabric.get(), info.get(), opened, nullptr);
    });
    av = open<fid_av>("open an address vector", [&](auto** opened) {
        return fi_av_open(domain.get(), &av_attr, opened, nullptr);
    });
    if (!has_contexts)
        return;
    scalable = open<fid_ep>("open a scalable endpoint", [&](auto** opened) {
        return fi_scalable_ep(domain.get(), info.get(), opened, nullptr);
    });
    check(fi_scalable_ep_bind(scalable.get(), &av->fid, 0), "bind the address vector");
}

} // namespace weft::bench
