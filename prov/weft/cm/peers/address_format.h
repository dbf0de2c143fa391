// Names as the application sees them: weft's own 48 bytes, or a socket address.
#pragma once

#include <rdma/fabric.h>

#include "wire/name.h"

namespace weft {

class AddressFormat {
public:
    // Empty for a format that weft does not speak. Where `addr_format` leaves the family open, an
    // address in `info` settles it.
    static std::optional<AddressFormat> of(const fi_info& info);

    // The same, but throws.
    static AddressFormat require(const fi_info& info);

    std::uint32_t code() const;
    // AF_UNSPEC for weft's own names.
    int family() const { return family_; }
    std::size_t size() const;

    // Reads size() bytes. Empty if they are not an address of this format.
    std::optional<Name> decode(const void* address) const;
    // Writes as much as fits, and returns size().
    std::size_t encode(const Name& name, MutableBytes into) const;

    // Replaces an address of an fi_info.
    void put(const Name& name, void*& address, std::size_t& size) const;
    // The same as encode(), for fi_getname and its kin: `size` is the room, and then the size.
    int copy_out(const Name& name, void* into, std::size_t* size) const;

private:
    explicit AddressFormat(int family) : family_(family) {}

    int family_;
};

} // namespace weft
