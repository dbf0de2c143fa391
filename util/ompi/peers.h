// The processes that this one has had to do with. Each is looked up at its first use, so a rank
// pays for its partners and not for the job's size.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "fabric.h"
#include "open_mpi.h"

namespace weft::ompi {

class Peers {
public:
    // Publishes the endpoint's name.
    explicit Peers(const Fabric& fabric);

    fi_addr_t address_of(opal_process_name_t process);
    // Also gives weft_stat its rank and host, at 1 KiB. That is too much for each member of a
    // group.
    fi_addr_t labelled_address_of(opal_process_name_t process);
    opal_process_name_t process_at(fi_addr_t address);

private:
    const Fabric& fabric_;
    std::mutex mutex_;
    std::map<std::pair<opal_jobid_t, opal_vpid_t>, fi_addr_t> addresses_;
    std::vector<opal_process_name_t> processes_; // by address
};

} // namespace weft::ompi
