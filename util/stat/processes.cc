#include "processes.h"

#include "cli/text.h"

#include <charconv>
#include <filesystem>

namespace weft::stat {
namespace {

std::optional<long> whole_number_in(std::string_view text)
{
    long number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc{} && end == text.end() && number >= 0 ? std::optional{number}
                                                                    : std::nullopt;
}

// Of the first of these variables that is set.
std::string_view value_in(std::string_view environment,
                          std::initializer_list<std::string_view> prefixes)
{
    const std::vector<std::string_view> entries = split(environment, '\0');
    for (const std::string_view prefix : prefixes)
        for (const std::string_view entry : entries)
            if (entry.starts_with(prefix))
                return entry.substr(prefix.size());
    return {};
}

// By the libraries that are loaded. That of weft's pml may stay for its other components.
Mpi mpi_of(std::string_view mappings, std::string_view environment)
{
    const auto has = [&](std::string_view file) {
        return mappings.find(file) != std::string_view::npos;
    };
    const std::string_view pml = value_in(environment, {"OMPI_MCA_pml="});
    if (has("/mca_pml_weft.") && (pml.empty() || pml.find("weft") != std::string_view::npos))
        return Mpi::open_mpi_pml;
    if (has("/libopen-pal."))
        return Mpi::open_mpi;
    const bool has_mpich_abi = has("/libmpi.so.12") || has("/libmpich.");
    if (!value_in(environment, {"I_MPI_HYDRA_UUID=", "I_MPI_OFI_PROVIDER="}).empty())
        return Mpi::intel;
    if (has_mpich_abi)
        return Mpi::mpich;
    return value_in(environment, {"PMIX_RANK=", "PMI_RANK="}).empty() || has("/libweftgroup.")
               ? Mpi::none
               : Mpi::unknown;
}

} // namespace

std::vector<pid_t> all_processes()
{
    std::vector<pid_t> pids;
    for (const std::filesystem::path& folder : std::filesystem::directory_iterator("/proc")) {
        if (const auto pid = whole_number_in(folder.filename().native()))
            pids.push_back(static_cast<pid_t>(*pid));
    }
    return pids;
}

Process describe_process(pid_t pid)
{
    const std::string folder = "/proc/" + std::to_string(pid);
    const std::string command = contents_of(folder + "/comm");
    const std::string environment = contents_of(folder + "/environ");
    return {.pid = pid,
            .command = command.substr(0, command.rfind('\n')),
            .job_size = whole_number_in(value_in(
                environment,
                {"WORLD_SIZE=", "OMPI_COMM_WORLD_SIZE=", "PMI_SIZE=", "SLURM_STEP_NUM_TASKS="})),
            .job = std::string(value_in(environment, {"PMIX_NAMESPACE="})),
            .mpi = mpi_of(contents_of(folder + "/maps"), environment)};
}

} // namespace weft::stat
