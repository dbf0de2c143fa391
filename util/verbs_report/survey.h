// What the report says about a host.
#pragma once

#include "channel.h"

#include <filesystem>

namespace weft::verbs_report {

struct Survey {
    static constexpr std::size_t word_count = 6;
    static Survey of_this_host(const Channel& channel, Duration timeout);
    static Survey from(const Words& words);
    [[nodiscard]] Words words() const;

    std::string name;
    std::string boot_id;
    std::string facts; // a line for each, with a tab between its subject and its value
    std::string weft_info;
    Words addresses; // of the ports that weft would use, best first
    Words software_devices;
};

using Path = std::filesystem::path;
inline constexpr const char* rdma_devices = "/sys/class/infiniband";

// Sorted, and empty if there is no such folder.
std::vector<Path> entries_of(const Path& folder);
// Such as "mlx5_0:1", for a port's folder in sysfs.
std::string port_name(const Path& port);

} // namespace weft::verbs_report
