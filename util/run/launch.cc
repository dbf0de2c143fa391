#include "launch.h"

#include "cli/text.h"

#include <unistd.h>

namespace weft::run {

void Launch::set(const std::string& name, const std::string& value)
{
    check_system(setenv(name.c_str(), value.c_str(), 1), "set " + name);
    settings[name] = value;
}

void Launch::set_unless_given(const std::string& name, const std::string& value)
{
    const std::string given(variable(name.c_str()));
    set(name, given.empty() ? value : given);
}

std::set<std::string> Launch::names_to_pass() const
{
    std::set<std::string> names;
    for (const auto& [name, value] : settings)
        names.insert(name);
    for (char** entry = environ; *entry; ++entry) {
        const std::string_view name = split(*entry, '=').front();
        if (name.starts_with("FI_WEFT_") || name.starts_with("FI_LOG_") ||
            name.starts_with("FI_HMEM"))
            names.emplace(name);
    }
    return names;
}

std::string with_names(std::string list, const std::set<std::string>& names, char separator)
{
    std::set<std::string> missing = names;
    for (const std::string_view item : split(list, separator))
        missing.erase(std::string(split(item, '=').front()));
    for (const std::string& name : missing)
        list += list.empty() ? name : separator + name;
    return list;
}

std::string with_first(const std::string& folder, std::string_view path)
{
    std::string result = folder;
    for (const std::string_view other : split(path, ':'))
        if (!other.empty() && other != folder)
            result += ':' + std::string(other);
    return result;
}

} // namespace weft::run
