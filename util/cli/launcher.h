// Which MPI a launcher belongs to.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace weft {

struct Mpi {
    enum class Kind : std::uint8_t { open_mpi, mpich, intel };

    [[nodiscard]] std::string title() const; // such as "Open MPI 4.1.4"
    [[nodiscard]] long major_version() const { return std::strtol(version.c_str(), nullptr, 10); }

    Kind kind;
    std::string version;
    std::filesystem::path prefix;
    std::string obstacle; // Why it cannot use weft, or empty.
};

// Runs the launcher with --version.
std::optional<Mpi> identify_mpi(const std::filesystem::path& launcher);

} // namespace weft
