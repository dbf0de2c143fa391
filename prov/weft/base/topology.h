// Where this process runs, by hwloc.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace weft {

// For each device, given by its folder in sysfs: a number that is lower the nearer that is to the
// processors to which this process is bound.
std::vector<double> distances_to(std::span<const std::string> devices);

} // namespace weft
