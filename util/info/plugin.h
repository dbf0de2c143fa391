// The plugin as libfabric loads it, and what it says of this host.
#pragma once

#include "cli/fabric.h"
#include "report.h"

#include <rdma/fi_ext_weft.h>

namespace weft::info {

class Plugin {
public:
    Plugin();

    [[nodiscard]] bool is_found() const { return survey_ != nullptr; }
    // Which libfabric this is, and where it has found the plugin or why not.
    [[nodiscard]] Section describe() const;

    // These need it to be found.
    [[nodiscard]] Section links() const
    {
        return list({"links", "Links, best first"}, FI_WEFT_LINK);
    }
    [[nodiscard]] Section adapters() const
    {
        return list({"adapters", "RDMA adapters, nearest first"}, FI_WEFT_ADAPTER);
    }
    [[nodiscard]] Section devices() const
    {
        return list({"devices", "Device memory"}, FI_WEFT_DEVICE);
    }
    [[nodiscard]] Section interfaces() const;
    [[nodiscard]] Section settings() const;
    // Empty if it can meet them all.
    [[nodiscard]] std::string unmet_among(const fi_info& hints) const;

private:
    [[nodiscard]] Section list(Section section, fi_weft_subject subject) const;

    Owned<fid_fabric> fabric_;
    fi_weft_survey* survey_ = nullptr;
    std::vector<std::pair<fi_weft_subject, Finding>> findings_;
};

} // namespace weft::info
