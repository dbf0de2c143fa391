// The options of a program, and its main(). It keeps CLI11, which is slow to compile, in one file.
#pragma once

#include "failure.h"

#include <functional>
#include <memory>
#include <vector>

namespace CLI {
class App;
}

namespace weft {

class CommandLine {
public:
    using Store = std::function<void(std::string_view)>;

    // --help and --version come with it. `version` gives what follows the program's own.
    CommandLine(const char* program, const char* summary, const char* footer,
                const std::function<std::string()>& version = {});
    ~CommandLine();

    // The heading in --help of the options that follow.
    void section(const char* title) { section_ = title; }
    // `names` is such as "-j,--json". What `store` throws is put down to the option.
    void option(const std::string& names, const char* value_name, const char* help,
                const Store& store);
    void repeated_option(const std::string& names, const char* value_name, const char* help,
                         const Store& store);
    void flag(const char* names, bool& is_set, const char* help);
    void operands(const char* name, std::vector<std::string>& values, const char* help);
    // At most one of these may be given.
    void exclusive(std::initializer_list<const char*> names);

    // Returns false if it has answered --help or --version. Throws a usage Failure.
    bool parse(int argc, const char* const* argv);
    [[nodiscard]] bool has(const char* name) const;

private:
    std::unique_ptr<CLI::App> app_;
    std::vector<std::vector<const char*>> exclusive_;
    std::string section_ = "Options";
};

// Returns the exit status, and tells the user what `body` throws.
int run_program(const std::function<Status()>& body);

} // namespace weft
