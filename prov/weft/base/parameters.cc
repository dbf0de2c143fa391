#include "base/parameters.h"

#include <dlfcn.h>
#include <rdma/providers/fi_prov.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/configuration.h"
#include "base/error.h"
#include "base/log.h"
#include "base/os/fork_handler.h"

namespace weft {
namespace {

fi_provider* owner_of_parameters = nullptr;

// weft reads these itself: libfabric 1.17 has no such file, and fi_param_get would log a key.
// libfabric does not tell where its own is, which is normally the first.
std::vector<std::string> configuration_files()
{
    std::vector<std::string> paths{"/etc/libfabric.conf", "/usr/local/etc/libfabric.conf"};
    // Unlike a function's address, this text lies in libfabric whatever the program has linked.
    if (Dl_info library{}; dladdr(fi_strerror(FI_EOTHER), &library) != 0) {
        const std::string_view path = library.dli_fname;
        const std::size_t folder = std::max(path.rfind("/lib/") + 1, path.rfind("/lib64/") + 1);
        if (folder > 0) {
            const std::string own = concat(path.substr(0, folder), "etc/libfabric.conf");
            std::erase(paths, own);
            paths.insert(paths.begin(), own);
        }
    }
    std::erase_if(paths, [](const std::string& path) { return access(path.c_str(), F_OK) != 0; });
    return paths;
}

} // namespace

void define_parameters(fi_provider& provider)
{
    owner_of_parameters = &provider;
    // All as strings: libfabric would read "64k" as 64.
    for (const Setting& setting : settings_table()) {
        fi_param_define(&provider, setting.name, FI_PARAM_STRING, "%s (default: %s)", setting.help,
                        *setting.default_value ? setting.default_value : "empty");
    }
}

// Once, as in libfabric: a file that is being rewritten must not leave the next endpoint open.
const Parameters& Parameters::of_files()
{
    static const Parameters* files = nullptr; // never destroyed, for calls during exit
    const auto no_fork = ForkHandler::block_forks();
    if (!files)
        files = new Parameters{configuration_files()};
    return *files;
}

Parameters::Parameters(const std::vector<std::string>& files)
{
    for (const std::string& path : files)
        read_file(path);
}

Parameters::Parameters() : Parameters(of_files())
{
    int prefers_files = 0;
    fi_param_get(nullptr, "prefer_sysconfig", &prefers_files);
    for (const Setting& setting : settings_table())
        read_variable(setting, prefers_files != 0);
}

// The first value counts, as in libfabric.
void Parameters::read_file(const std::string& path)
{
    const std::string shown = printable(path);
    std::string text;
    try {
        text = configuration::contents_of(path);
    } catch (const Error& error) {
        // A file that is kept from this user is not meant for this user.
        faults_.push_back({shown, concat(error.what(), ", so no key or setting is taken from it"),
                           error.code() != EACCES});
    }
    if (text.find('\0') != std::string::npos)
        faults_.push_back({shown, "it is not plain text; save it as UTF-8", true});
    read_lines(text, shown);
}

void Parameters::read_lines(std::string_view text, const std::string& shown)
{
    const std::span<const Setting> table = settings_table();
    for (const configuration::Line& line : configuration::lines_for_weft(text)) {
        const auto setting = std::ranges::find_if(table, [&](const Setting& one) {
            return configuration::is_same_word(one.name, line.name);
        });
        const std::string place = concat(shown, ":", line.number);
        if (!line.is_assignment)
            faults_.push_back({place, "write this line as FI_WEFT_NAME=VALUE", true});
        else if (setting == table.end())
            faults_.push_back(
                {place, "weft has no setting of this name; fi_weft(7) lists them",
                 configuration::lower_case(line.name).find("key") < line.name.size()});
        else if (configuration::is_for_a_shell(line.value))
            faults_.push_back({place, "no shell reads this file, so write the value itself", true});
        else if (!line.value.empty())
            values_.try_emplace(&*setting, Value{line.value, shown});
    }
}

void Parameters::read_variable(const Setting& setting, bool prefers_files)
{
    const char* variable = std::getenv(concat(configuration::setting_prefix, setting.name).c_str());
    // A script that passes on a key that it does not have must not open the endpoint.
    const bool is_set = variable && !(setting.is_secret && configuration::trim(variable).empty());
    if (values_.contains(&setting) && (prefers_files || !is_set))
        return;
    values_.erase(&setting);

    // libfabric's file may be elsewhere. If it holds the key, libfabric has logged that already.
    char* value = nullptr;
    if (!(setting.is_secret && is_set) &&
        fi_param_get(owner_of_parameters, setting.name, &value) == 0 && value != variable)
        read_lines(concat(configuration::setting_prefix, setting.name, "=", value),
                   "libfabric.conf");
    if (is_set)
        values_.try_emplace(&setting, Value{variable, "environment"});
}

const Parameters::Value* Parameters::find(const Setting& setting) const
{
    const auto found = values_.find(&setting);
    return found != values_.end() ? &found->second : nullptr;
}

const char* Parameters::text_of(const Setting& setting) const
{
    const Value* value = find(setting);
    return value ? value->text.c_str() : nullptr;
}

Settings current_settings()
{
    const Parameters parameters;
    std::string complaints;
    bool is_fatal = false;
    for (const Parameters::Fault& fault : parameters.faults()) {
        append_item(complaints, concat(fault.place, ": ", fault.text), ". ");
        is_fatal |= fault.is_fatal;
    }
    if (is_fatal)
        throw Error(EINVAL, complaints);
    if (!complaints.empty())
        log::notice(complaints);
    return read_settings([&](const Setting& setting) { return parameters.text_of(setting); });
}

} // namespace weft
