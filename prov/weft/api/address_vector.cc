#include "api/address_vector.h"

#include <climits>

#include "api/endpoint.h"
#include "base/log.h"

namespace weft {

AddressVector::AddressVector(Domain& domain, void* context)
    : Object(FI_CLASS_AV, context), domain_(domain)
{
    static constinit fi_ops_av vector_ops{.size = sizeof(fi_ops_av),
                                          .insert = entry<insert>,
                                          .insertsvc = entry<insert_service>,
                                          .insertsym = not_offered,
                                          .remove = entry<remove>,
                                          .lookup = entry<lookup>,
                                          .straddr = entry<print>,
                                          .av_set = not_offered};
    ops = &vector_ops;
}

int AddressVector::open(fid_domain* domain, fi_av_attr* attributes, fid_av** vector, void* context)
{
    if (!attributes || !vector || load<unsigned>(&attributes->type) > FI_AV_TABLE)
        return -FI_EINVAL;
    if (attributes->name || (attributes->flags & (FI_EVENT | FI_READ)))
        throw Error(FI_ENOSYS, "named and asynchronous address vectors are not offered");
    if (attributes->flags & ~FI_SYMMETRIC)
        return -FI_EBADFLAGS;
    *vector = new AddressVector{Domain::of(domain), context};
    if (attributes->type == FI_AV_UNSPEC)
        attributes->type = FI_AV_TABLE;
    return 0;
}

template <class NameAt>
int AddressVector::insert_each(std::size_t count, NameAt name_at, fi_addr_t* addresses,
                               std::uint64_t flags, void* context)
{
    if (flags & ~(FI_MORE | FI_SYNC_ERR))
        return -FI_EBADFLAGS;
    int* statuses = flags & FI_SYNC_ERR ? static_cast<int*>(context) : nullptr;
    if (count > INT_MAX || ((flags & FI_SYNC_ERR) && !statuses))
        return -FI_EINVAL;

    const EndpointSet::Held endpoints = endpoints_.hold();
    int inserted = 0;
    for (std::size_t i = 0; i < count; ++i) {
        const std::optional<Name> name = name_at(i);
        const bool is_usable = name && name->is_reachable();
        const fi_addr_t address = is_usable ? table_.insert(*name) : FI_ADDR_NOTAVAIL;
        if (addresses)
            addresses[i] = address;
        if (statuses)
            statuses[i] = is_usable ? 0 : FI_EINVAL;
        if (!is_usable) {
            log::warn(concat("address ", i, " of ", count, " is not the name of a weft endpoint"));
            continue;
        }
        ++inserted;
        for (Endpoint* endpoint : endpoints)
            endpoint->on_inserted(address, *name);
    }
    return inserted;
}

int AddressVector::insert(fid_av* vector, const void* names, std::size_t count,
                          fi_addr_t* addresses, std::uint64_t flags, void* context)
{
    if (!names && count > 0)
        return -FI_EINVAL;
    const AddressFormat format = of(vector).domain_->address_format();
    const auto name_at = [&](std::size_t i) {
        return format.decode(static_cast<const std::byte*>(names) + i * format.size());
    };
    return of(vector).insert_each(count, name_at, addresses, flags, context);
}

int AddressVector::insert_service(fid_av* vector, const char* node, const char* service,
                                  fi_addr_t* address, std::uint64_t flags, void* context)
{
    if (!node || !service)
        return -FI_EINVAL;
    std::optional<Name> name;
    try {
        const int family = of(vector).domain_->address_format().family();
        name = Name::of(SocketAddress::resolve(node, service, family, false));
    } catch (const Error& error) {
        log::warn(concat("cannot resolve ", error.what()));
    }
    const auto name_at = [&](std::size_t) { return name; };
    return of(vector).insert_each(1, name_at, address, flags, context);
}

int AddressVector::remove(fid_av* vector, fi_addr_t* addresses, std::size_t count,
                          std::uint64_t flags)
{
    if (flags != 0)
        return -FI_EBADFLAGS;
    if (!addresses && count > 0)
        return -FI_EINVAL;
    AddressVector& self = of(vector);
    const EndpointSet::Held endpoints = self.endpoints_.hold();
    int result = 0;
    for (const fi_addr_t address : std::span{addresses, count}) {
        const std::optional<Name> name = self.table_.remove(address);
        if (!name) {
            result = -FI_EINVAL;
            continue;
        }
        for (Endpoint* endpoint : endpoints)
            endpoint->on_removed(address, *name);
    }
    return result;
}

int AddressVector::lookup(fid_av* vector, fi_addr_t address, void* name, std::size_t* size)
{
    const std::optional<Name> found = of(vector).table_.lookup(address);
    if (!found || !size || (!name && *size > 0))
        return -FI_EINVAL;
    *size =
        of(vector).domain_->address_format().encode(*found, {static_cast<std::byte*>(name), *size});
    return 0;
}

const char* AddressVector::print(fid_av* vector, const void* name, char* buffer, std::size_t* size)
{
    if (!name || !size)
        return nullptr;
    const std::optional<Name> decoded = of(vector).domain_->address_format().decode(name);
    const std::string text = decoded ? decoded->text() : "not a weft address";
    copy_text(text, buffer, buffer ? *size : 0);
    *size = text.size() + 1;
    return buffer;
}

} // namespace weft
