#include "open_mpi.h"

#include "cli/text.h"

#include <sys/utsname.h>

namespace weft::run {
namespace {

using Path = std::filesystem::path;

std::optional<std::string> value_in_file(const Path& file, std::string_view name)
{
    std::optional<std::string> value;
    const std::string text = contents_of(file);
    for (const std::string_view line : split(text, '\n')) {
        const std::size_t equals = line.find('=');
        if (equals != std::string_view::npos && trimmed(line.substr(0, equals)) == name)
            value = trimmed(line.substr(equals + 1));
    }
    return value;
}

// Open MPI's parameters, from where it would take them. ompi_info would tell, but that of version
// 5 takes longer than a short job.
class Parameters {
public:
    Parameters(Launch& launch, const Mpi& mpi) : launch_(launch), prefix_(mpi.prefix) {}

    // From the command line, the environment or the user's own file.
    [[nodiscard]] std::optional<std::string> of_user(const std::string& name) const
    {
        if (const std::string* word = on_command_line(name))
            return *word;
        if (const char* value = std::getenv(variable_for(name).c_str()))
            return value;
        const std::string listed(variable("OMPI_MCA_mca_base_param_files"));
        const std::string files =
            listed.empty() ? std::string(variable("HOME")) + "/.openmpi/mca-params.conf" : listed;
        for (const std::string_view file : split(files, ','))
            if (auto value = value_in_file(file, name))
                return value;
        return std::nullopt;
    }

    // Or else from the file that came with Open MPI.
    [[nodiscard]] std::optional<std::string> in_force(const std::string& name) const
    {
        if (auto value = of_user(name))
            return value;
        utsname host{};
        uname(&host);
        std::vector<Path> folders{prefix_ / "etc", prefix_ / "etc/openmpi"};
        if (const std::string_view moved = variable("OPAL_SYSCONFDIR"); !moved.empty())
            folders = {moved};
        else if (prefix_ == "/usr") // Debian's
            folders = {"/etc/openmpi"};
        else if (prefix_ == "/usr/lib64/openmpi") // Fedora's
            folders = {std::string("/etc/openmpi-") + host.machine};
        for (const Path& folder : folders)
            if (auto value = value_in_file(folder / "openmpi-mca-params.conf", name))
                return value;
        return std::nullopt;
    }

    void set(const std::string& name, const std::string& value) const
    {
        if (std::string* word = on_command_line(name))
            *word = value;
        else
            launch_.set(variable_for(name), value);
    }

    void set_unless_given(const std::string& name, const std::string& value) const
    {
        set(name, of_user(name).value_or(value));
    }

private:
    static std::string variable_for(const std::string& name) { return "OMPI_MCA_" + name; }

    [[nodiscard]] std::string* on_command_line(const std::string& name) const
    {
        Words& words = launch_.command;
        for (std::size_t index = 1; index + 2 < words.size(); ++index)
            if (words[index].starts_with('-') && words[index].ends_with("mca") &&
                words[index + 1] == name)
                return &words[index + 2];
        return nullptr;
    }

    Launch& launch_;
    Path prefix_;
};

std::optional<Path> components_for(const Mpi& mpi, const Path& plugin_folder)
{
    const std::string series =
        "openmpi-" + mpi.version.substr(0, mpi.version.find('.', mpi.version.find('.') + 1));
    // Installed, or in the build folder.
    const bool is_built = plugin_folder.filename() == ".libs";
    const Path folder =
        (plugin_folder / (is_built ? "../../../util/ompi" : "../weft") / series).lexically_normal();
    std::error_code ignored;
    return exists(folder / "mca_pml_weft.so", ignored) ? std::optional(folder) : std::nullopt;
}

// The text of the file that --app names.
std::optional<std::string> app_file_in(const Words& words)
{
    for (std::size_t index = 1; index + 1 < words.size(); ++index)
        if (words[index] == "--app" || words[index] == "-app")
            return contents_of(words[index + 1]);
    return std::nullopt;
}

} // namespace

void select_in_open_mpi(Launch& launch, const Mpi& mpi, const Path& plugin_folder)
{
    const Parameters parameters(launch, mpi);
    if (const std::optional<Path> components = components_for(mpi, plugin_folder)) {
        // First, since Open MPI gives up at a folder that does not exist, as the user's may not.
        const std::string name = "mca_base_component_path";
        // Version 5 would apply the short name to PMIx too, which then warns of each file. The long
        // one counts for more.
        const std::string long_name = "opal_" + name;
        const std::string others = parameters.in_force(long_name).value_or(
            parameters.in_force(name).value_or("SYSTEM_DEFAULT:USER_DEFAULT"));
        parameters.set(long_name, with_first(*components, others));
        return;
    }
    parameters.set_unless_given("pml", "cm");
    parameters.set_unless_given("mtl", "ofi");
    // Leaves sm for shared windows and rdma for the others. Debian also turns off pt2pt, which
    // version 4 needs between hosts.
    parameters.set_unless_given("osc", "^ucx");
    // The ofi btl of version 4 crashes, and that of 5 sleeps for a second as it closes.
    parameters.set_unless_given("btl", "^ofi,openib,uct");
    // The btls get MPI_MIN and MPI_MAX wrong for some types. Version 4 would hang without their
    // atomics, and the plugin deals with it in another way.
    if (mpi.major_version() > 4)
        parameters.set_unless_given("osc_rdma_acc_use_amo", "false");
}

void pass_through_open_mpi(Launch& launch, const Mpi& mpi, bool takes_options)
{
    std::set<std::string> names = launch.names_to_pass();
    std::erase_if(names, [](const std::string& name) { return name.starts_with("OMPI_"); });

    // Version 4 refuses to have both this list and -x.
    const Parameters parameters(launch, mpi);
    const std::optional<std::string> list = parameters.in_force("mca_base_env_list");
    const Words& words = launch.command;
    const bool is_old = mpi.major_version() < 5;
    // Nor does it apply the command line's -x to the programs in a file.
    const std::optional<std::string> programs = is_old ? app_file_in(words) : std::nullopt;
    const bool may_have_x =
        programs ? std::ranges::count(words, "-x") > 0 || programs->find("-x ") != std::string::npos
                 : !words.empty();
    if (takes_options && !words.empty() && !list && !programs) {
        add_x_options(launch, names);
    } else if (list || !is_old || !may_have_x) {
        const std::string separator =
            parameters.in_force("mca_base_env_list_delimiter").value_or("") + ';';
        parameters.set("mca_base_env_list", with_names(list.value_or(""), names, separator[0]));
    } else if (programs) {
        tell_user("with both --app and -x, the settings reach no other host; use --mca "
                  "mca_base_env_list instead of -x");
    } else {
        tell_user(words[0] + " is not a launcher that weft_run knows; if it starts " + mpi.title() +
                  " on other hosts, put weft_run before its mpirun instead");
    }
}

void add_x_options(Launch& launch, const std::set<std::string>& names)
{
    Words& words = launch.command;
    for (auto start = words.begin(); start != words.end();) {
        ++start; // past the launcher or the colon
        std::set<std::string> missing = names;
        for (auto word = start; word != words.end() && *word != ":"; ++word)
            if (word[-1] == "-x")
                missing.erase(std::string(split(*word, '=').front()));
        for (const std::string& name : missing)
            start = words.insert(start, {"-x", name}) + 2;
        start = std::find(start, words.end(), ":");
    }
}

} // namespace weft::run
