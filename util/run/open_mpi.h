// What Open MPI needs in order to use weft, and how it passes variables to other hosts.
#pragma once

#include "cli/launcher.h"
#include "launch.h"

namespace weft::run {

// Through weft's components for that series, if there are any, and else through its ofi mtl.
void select_in_open_mpi(Launch& launch, const Mpi& mpi, const std::filesystem::path& plugin_folder);

// `takes_options` is false if the command is not known to be mpirun.
void pass_through_open_mpi(Launch& launch, const Mpi& mpi, bool takes_options);
// To each program of the command line, for those names that the user does not give it.
void add_x_options(Launch& launch, const std::set<std::string>& names);

} // namespace weft::run
