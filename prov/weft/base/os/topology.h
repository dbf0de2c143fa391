// Where this process runs, by hwloc.
#pragma once

#include <span>
#include <string>
#include <vector>

#include <sys/types.h>

namespace weft {

// For each device, given by its folder in sysfs: a number that is lower the nearer that is to the
// processors to which this thread is bound.
std::vector<double> distances_to(std::span<const std::string> devices);

// The least that holds all processors which this thread, and the first of that process, may run on.
enum class Proximity { same_cache, same_numa_node, same_host };
Proximity proximity_of(pid_t process);
// Frees the topology that proximity_of() keeps.
void forget_topology();

} // namespace weft
