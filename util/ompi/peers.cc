#include "peers.h"

#include <rdma/fi_cm.h>

#include <array>
#include <cstring>
#include <string>

#include "error.h"
#include "threads.h"

namespace weft::ompi {
namespace {

using EndpointName = std::array<char, FI_NAME_MAX>;

// Open MPI 4.1 wants a key that is not constant.
std::string modex_key()
{
    return "pml.weft.name";
}

EndpointName own_name(const Fabric& fabric)
{
    EndpointName name{};
    std::size_t size = name.size();
    check_fabric(fi_getname(&fabric.ep->fid, name.data(), &size), "get the endpoint's name");
    return name;
}

EndpointName published_name(opal_process_name_t process)
{
    std::string key = modex_key();
    std::uint8_t* bytes = nullptr;
    std::size_t size = 0;
    int result = 0;
    OPAL_MODEX_RECV_STRING(result, key.data(), &process, &bytes, &size);
    const std::unique_ptr<void, void (*)(void*)> owner{bytes, std::free};

    EndpointName name;
    if (result != OPAL_SUCCESS || size != name.size())
        fail(error_class_of(FI_EHOSTUNREACH),
             "the launcher has no address on weft for rank " + std::to_string(process.vpid));
    std::memcpy(name.data(), bytes, size);
    return name;
}

// Empty if the launcher has not told it unasked.
std::string host_of(opal_process_name_t process)
{
    char* host = nullptr;
    int result = 0;
#if OMPI_MAJOR_VERSION >= 5
    OPAL_MODEX_RECV_VALUE_OPTIONAL(result, PMIX_HOSTNAME, &process, &host, PMIX_STRING);
#else
    OPAL_MODEX_RECV_VALUE_OPTIONAL(result, OPAL_PMIX_HOSTNAME, &process, &host, OPAL_STRING);
#endif
    const std::unique_ptr<void, void (*)(void*)> owner{host, std::free};
    return result == OPAL_SUCCESS && host ? host : "";
}

} // namespace

Peers::Peers(const Fabric& fabric) : fabric_(fabric)
{
    std::string key = modex_key();
    EndpointName name = own_name(fabric);
    int result = 0;
    OPAL_MODEX_SEND_STRING(result, PMIX_GLOBAL, key.data(), name.data(), name.size());
    if (result != OPAL_SUCCESS)
        fail(MPI_ERR_OTHER, "the launcher does not take this rank's address");
}

fi_addr_t Peers::address_of(opal_process_name_t process)
{
    const auto lock = lock_if_threaded(mutex_);
    const std::pair key{process.jobid, process.vpid};
    if (const auto known = addresses_.find(key); known != addresses_.end())
        return known->second;

    const bool is_self = opal_compare_proc(process, OPAL_PROC_MY_NAME) == 0;
    const EndpointName name = is_self ? own_name(fabric_) : published_name(process);
    fi_addr_t address = FI_ADDR_NOTAVAIL;
    if (fi_av_insert(fabric_.addresses.get(), name.data(), 1, &address, 0, nullptr) != 1)
        fail(MPI_ERR_OTHER, "weft refuses the address of rank " + std::to_string(process.vpid) +
                                "; is the same release installed on every host?");
    processes_.resize(std::max<std::size_t>(processes_.size(), address + 1));
    processes_[address] = process;
    addresses_.emplace(key, address);
    return address;
}

fi_addr_t Peers::labelled_address_of(opal_process_name_t process)
{
    const fi_addr_t address = address_of(process);
    fabric_.weft->peer_label(fabric_.ep.get(), address, static_cast<int>(process.vpid),
                             host_of(process).c_str());
    return address;
}

opal_process_name_t Peers::process_at(fi_addr_t address)
{
    const auto lock = lock_if_threaded(mutex_);
    return processes_.at(address);
}

} // namespace weft::ompi
