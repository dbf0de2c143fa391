#include "host.h"

#include "cli/launcher.h"
#include "cli/prefix.h"
#include "cli/text.h"

#include <unistd.h>

#include <algorithm>
#include <set>

namespace weft::info {

Section describe_mpis()
{
    const std::string weft_run = shell_word((folder_of_this_program() / "weft_run").native());
    Section section{"mpi", "MPI libraries on PATH, with their command lines"};
    std::set<std::filesystem::path> asked;
    for (const std::string_view folder : split(variable("PATH"), ':')) {
        for (const char* name : {"mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.mpich"}) {
            const std::string launcher = std::string(folder) + '/' + name;
            std::error_code ignored;
            if (!folder.starts_with('/') || access(launcher.c_str(), X_OK) != 0 ||
                !asked.insert(std::filesystem::canonical(launcher, ignored)).second)
                continue;
            const std::optional<Mpi> mpi = identify_mpi(launcher);
            if (!mpi || std::ranges::count(section.findings, mpi->title(), &Finding::name) > 0)
                continue;
            const std::string command = weft_run + ' ' + shell_word(launcher) + " -np 4 ./program";
            section.findings.push_back(
                mpi->obstacle.empty()
                    ? Finding{mpi->title(), Verdict::ok, command}
                    : Finding{mpi->title(), Verdict::left_out, "", mpi->obstacle});
        }
    }
    return section;
}

} // namespace weft::info
