// An endpoint with this process's settings, to try them out.
#pragma once

#include "cli/fabric.h"
#include "cli/socket.h"
#include "report.h"

#include <rdma/fi_endpoint.h>

namespace weft::info {

// Each call throws what went wrong.
class Probe {
public:
    Probe();

    [[nodiscard]] std::string name() const;
    [[nodiscard]] std::uint16_t port() const;
    void exchange_with(std::string other, Deadline deadline);

private:
    void open_endpoint();

    std::string sent_;
    std::string received_;
    Owned<fid_fabric> fabric_;
    Owned<fid_domain> domain_;
    Owned<fid_av> av_;
    Owned<fid_cq> cq_;
    Owned<fid_ep> endpoint_;
};

// Empty if the fault itself says all that is known.
std::string fix_for_opening(const std::string& fault);
Finding try_endpoint();

} // namespace weft::info
