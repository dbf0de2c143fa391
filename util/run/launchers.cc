#include "launchers.h"

#include "cli/prefix.h"
#include "cli/text.h"
#include "open_mpi.h"

#include <unistd.h>

#include <fstream>

namespace weft::run {
namespace {

namespace files = std::filesystem;

bool is_among(std::string_view word, std::initializer_list<std::string_view> choices)
{
    return std::ranges::find(choices, word) != choices.end();
}

// The name of the program, and of each link on the way to it.
Words names_of(files::path program)
{
    Words names;
    for (std::error_code error; !error && names.size() < 40;
         program = program.parent_path() / files::read_symlink(program, error))
        names.push_back(program.filename());
    return names;
}

// A script such as mpirun.sh may be the user's job, which --version would run a second time.
bool answers_version(const files::path& program, const std::string& name)
{
    if (is_among(name, {"mpirun", "mpiexec"}))
        return true;
    const bool is_binary = std::ifstream(program).get() == '\177';
    return is_binary && (name.starts_with("mpirun") || name.starts_with("mpiexec") ||
                         is_among(name, {"orterun", "oshrun"}));
}

std::optional<Mpi> mpi_on_path()
{
    for (const char* name : {"mpirun", "mpiexec"})
        if (const files::path launcher = find_program(name); !launcher.empty())
            return identify_mpi(launcher);
    return std::nullopt;
}

files::path plugin_folder()
{
    if (const std::optional<files::path> own = own_plugin_folder())
        return *own;
    for (const std::string_view folder : split(variable("FI_PROVIDER_PATH"), ':'))
        if (!folder.empty() && has_plugin(folder))
            return files::absolute(folder);
    throw Failure(Status::unavailable,
                  "there is no " + std::string(plugin_name) + " under " +
                      folder_of_this_program().parent_path().native() +
                      "; install weft there, or set FI_PROVIDER_PATH to the plugin's folder");
}

// Modules and activation scripts name a provider for every job. To type weft_run is to ask for
// weft in this one.
void name_weft_in(Launch& launch, const char* name)
{
    const std::string given(variable(name));
    const bool names_weft =
        !given.starts_with('^') && std::ranges::count(split(lower_case(given), ','), "weft") > 0;
    if (!given.empty() && !names_weft)
        tell_user(name + ("=\"" + given) + "\" would hide weft, so it is set to weft");
    launch.set(name, names_weft ? given : "weft");
}

// Hydra passes on every variable, unless it is given a list or told to pass none.
void pass_through_hydra(Launch& launch)
{
    Words& words = launch.command;
    const std::set<std::string> names = launch.names_to_pass();
    for (auto word = words.begin(); word != words.end(); ++word) {
        const std::string option = word->substr(word->starts_with("--") ? 1 : 0);
        if (is_among(option, {"-genvnone", "-envnone"})) {
            *word = option == "-genvnone" ? "-genvlist" : "-envlist";
            word = words.insert(word + 1, with_names("", names, ','));
        } else if (is_among(option, {"-genvlist", "-envlist"}) && word + 1 != words.end()) {
            ++word;
            *word = with_names(*word, names, ',');
        }
    }
}

// Where srun's own options end. Those listed take a name, which may also be that of a program.
std::size_t program_in_srun(const Words& words)
{
    std::size_t index = 1;
    while (index < words.size() &&
           (words[index].starts_with('-') || find_program(words[index]).empty() ||
            is_among(words[index - 1], {"-A", "--account", "-C", "--constraint", "-J", "--job-name",
                                        "-p", "--partition", "-q", "--qos", "--comment", "--export",
                                        "--prolog", "--epilog", "--task-prolog", "--task-epilog"})))
        ++index;
    return index;
}

// So does srun, unless --export says otherwise. A step inherits that from sbatch in a variable.
void pass_through_slurm(Launch& launch)
{
    const auto widened = [names = launch.names_to_pass()](const std::string& list) {
        const std::string lower = lower_case(list);
        if (std::ranges::count(split(lower, ','), "all") > 0)
            return list;
        return with_names(lower == "none" ? "" : list, names, ',');
    };
    constexpr std::string_view joined = "--export=";
    Words& words = launch.command;
    for (std::size_t index = 1, end = program_in_srun(words); index < end; ++index) {
        if (words[index].starts_with(joined))
            words[index] = std::string(joined) + widened(words[index].substr(joined.size()));
        else if (words[index - 1] == "--export")
            words[index] = widened(words[index]);
    }
    for (const char* name : {"SLURM_EXPORT_ENV", "SRUN_EXPORT_ENV"}) {
        const std::string list(variable(name));
        if (!list.empty() && widened(list) != list)
            launch.set(name, widened(list));
    }
}

} // namespace

files::path find_program(const std::string& name)
{
    const auto can_run = [](const files::path& file) {
        std::error_code ignored;
        return files::is_regular_file(file, ignored) && access(file.c_str(), X_OK) == 0;
    };
    if (name.find('/') != std::string::npos)
        return can_run(name) ? name : "";
    for (const std::string_view folder : split(variable("PATH"), ':'))
        if (const auto file = files::path(folder.empty() ? "." : folder) / name; can_run(file))
            return file;
    return {};
}

Launcher recognise(const files::path& program)
{
    for (const std::string& name : names_of(program)) {
        if (name == "srun")
            return {Launcher::Kind::slurm, mpi_on_path()};
        if (is_among(name, {"prterun", "prun"})) {
            // It has a version of its own. The Open MPI that it came with stands beside it.
            const auto beside = identify_mpi(files::canonical(program).parent_path() / "mpirun");
            return {Launcher::Kind::prrte, beside ? beside : mpi_on_path()};
        }
        if (!answers_version(program, name))
            continue;
        if (const std::optional<Mpi> mpi = identify_mpi(program))
            return {Launcher::Kind::of_mpi, mpi};
        break;
    }
    return {Launcher::Kind::unknown, mpi_on_path()};
}

void select_weft(Launch& launch, const Launcher& launcher)
{
    const files::path folder = plugin_folder();
    // Intel MPI looks only in the first folder.
    launch.set("FI_PROVIDER_PATH", with_first(folder, variable("FI_PROVIDER_PATH")));
    name_weft_in(launch, "FI_PROVIDER");
    for (const char* name : {"I_MPI_OFI_PROVIDER", "MPIR_CVAR_OFI_USE_PROVIDER"})
        if (!variable(name).empty())
            name_weft_in(launch, name);

    const std::optional<Mpi>& mpi = launcher.mpi;
    const bool is_certain = launcher.kind == Launcher::Kind::of_mpi;
    if (mpi && !mpi->obstacle.empty()) {
        tell_user(mpi->title() + " may not use weft: " + mpi->obstacle);
        return;
    }
    if (mpi && mpi->kind == Mpi::Kind::open_mpi)
        select_in_open_mpi(launch, *mpi, folder);
    // An MPICH that also has UCX prefers that. The other MPIs ignore this.
    if (!is_certain || (mpi && mpi->kind == Mpi::Kind::mpich))
        launch.set_unless_given("MPIR_CVAR_CH4_NETMOD", "ofi");
}

void pass_to_other_hosts(Launch& launch, const Launcher& launcher)
{
    const std::optional<Mpi>& mpi = launcher.mpi;
    if (launcher.kind == Launcher::Kind::slurm)
        pass_through_slurm(launch);
    else if (launcher.kind == Launcher::Kind::prrte)
        add_x_options(launch, launch.names_to_pass());
    else if (mpi && mpi->kind == Mpi::Kind::open_mpi)
        pass_through_open_mpi(launch, *mpi, launcher.kind == Launcher::Kind::of_mpi);
    else if (launcher.kind == Launcher::Kind::of_mpi)
        pass_through_hydra(launch);
}

} // namespace weft::run
