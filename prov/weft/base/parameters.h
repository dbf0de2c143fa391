// The settings, as the environment and libfabric.conf give them.
#pragma once

#include <map>

#include "base/settings.h"

struct fi_provider;

namespace weft {

// Comes before the others. The provider must outlive them.
void define_parameters(fi_provider& provider);

// What the user has given for each setting: the environment as it is now, and the files.
class Parameters {
public:
    struct Value {
        std::string text;
        std::string source; // "environment", or a file
    };

    // Of a file, or of one of its lines. It shows nothing of the line, which may hold a key.
    struct Fault {
        std::string place;
        std::string text;
        bool is_fatal; // since a key might be missed
    };

    Parameters();

    // Null if it is not set.
    const Value* find(const Setting& setting) const;
    const char* text_of(const Setting& setting) const;
    const std::vector<Fault>& faults() const { return faults_; }

private:
    explicit Parameters(const std::vector<std::string>& files);
    static const Parameters& of_files();

    void read_file(const std::string& path);
    void read_lines(std::string_view text, const std::string& shown);
    void read_variable(const Setting& setting, bool prefers_files);

    std::map<const Setting*, Value> values_;
    std::vector<Fault> faults_;
};

// The settings as they are now. Throws an Error that names any that cannot be used.
Settings current_settings();

} // namespace weft
