// A launcher's command line and environment, as weft_run amends them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace weft::run {

using Words = std::vector<std::string>;

struct Launch {
    // Each also sets the variable in this process, so that the launcher inherits it.
    void set(const std::string& name, const std::string& value);
    void set_unless_given(const std::string& name, const std::string& value);

    // What every rank must get: the settings, and the user's own for weft and libfabric's log.
    [[nodiscard]] std::set<std::string> names_to_pass() const;

    Words command; // Empty if the settings are to be printed.
    std::map<std::string, std::string> settings;
};

// The list with these items too, none of them twice. An item of it may be NAME=VALUE.
std::string with_names(std::string list, const std::set<std::string>& names, char separator);
// The search path with this folder first, and nowhere else.
std::string with_first(const std::string& folder, std::string_view path);

} // namespace weft::run
