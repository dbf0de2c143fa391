// Recognises a launcher, and amends its launch so that every rank uses weft.
#pragma once

#include "cli/launcher.h"
#include "launch.h"

namespace weft::run {

struct Launcher {
    enum class Kind : std::uint8_t { unknown, of_mpi, prrte, slurm };

    Kind kind = Kind::unknown;
    // For one that belongs to no MPI, this is a guess: that of the mpirun on PATH.
    std::optional<Mpi> mpi;
};

// As a shell would find it. Empty if there is none.
std::filesystem::path find_program(const std::string& name);

// The path may be empty. It runs only a program that is named like a launcher.
Launcher recognise(const std::filesystem::path& program);

// Throws if there is no plugin.
void select_weft(Launch& launch, const Launcher& launcher);
void pass_to_other_hosts(Launch& launch, const Launcher& launcher);

} // namespace weft::run
