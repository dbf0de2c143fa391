#pragma once

#include "api/address_table.h"
#include "api/domain.h"

namespace weft {

// Safe for any thread, whatever the threading model.
class AddressVector : public Object<AddressVector, fid_av> {
public:
    static int open(fid_domain* domain, fi_av_attr* attributes, fid_av** vector, void* context);

    Domain& domain() const { return *domain_; }
    AddressTable& table() { return table_; }

    // They hear of insertions and removals.
    EndpointSet& endpoints() { return endpoints_; }

private:
    AddressVector(Domain& domain, void* context);

    static int insert(fid_av* vector, const void* names, std::size_t count, fi_addr_t* addresses,
                      std::uint64_t flags, void* context);
    static int insert_service(fid_av* vector, const char* node, const char* service,
                              fi_addr_t* address, std::uint64_t flags, void* context);
    static int remove(fid_av* vector, fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
    static int lookup(fid_av* vector, fi_addr_t address, void* name, std::size_t* size);
    static const char* print(fid_av* vector, const void* name, char* buffer, std::size_t* size);

    template <class NameAt>
    int insert_each(std::size_t count, NameAt name_at, fi_addr_t* addresses, std::uint64_t flags,
                    void* context);

    Use<Domain> domain_;
    AddressTable table_;
    EndpointSet endpoints_;
};

} // namespace weft
