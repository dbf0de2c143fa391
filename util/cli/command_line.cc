#include "command_line.h"

#include "config.h"
#include "text.h"

#include <CLI/CLI.hpp>

namespace weft {
namespace {

auto blaming_option(const std::string& names, const CommandLine::Store& store)
{
    return [name = names.substr(names.find("--")), store](const std::string& text) {
        try {
            store(text);
        } catch (const Failure& failure) {
            throw failure.about(name);
        }
    };
}

} // namespace

CommandLine::CommandLine(const char* program, const char* summary, const char* footer,
                         const std::function<std::string()>& version)
    : app_(std::make_unique<CLI::App>(summary, program))
{
    app_->footer(footer);
    app_->set_version_flag("--version", [program, version] {
        return program + std::string(" " PACKAGE_VERSION) + (version ? version() : "");
    });
}

CommandLine::~CommandLine() = default;

void CommandLine::option(const std::string& names, const char* value_name, const char* help,
                         const Store& store)
{
    app_->add_option_function<std::string>(names, blaming_option(names, store), help)
        ->type_name(value_name)
        ->group(section_);
}

void CommandLine::repeated_option(const std::string& names, const char* value_name,
                                  const char* help, const Store& store)
{
    app_->add_option(names, CLI::callback_t{}, help)
        ->each(blaming_option(names, store))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->type_name(value_name)
        ->group(section_);
}

void CommandLine::flag(const char* names, bool& is_set, const char* help)
{
    app_->add_flag(names, is_set, std::string(help))->group(section_);
}

void CommandLine::operands(const char* name, std::vector<std::string>& values, const char* help)
{
    app_->add_option(name, values, help)->type_name("");
}

void CommandLine::exclusive(std::initializer_list<const char*> names)
{
    exclusive_.emplace_back(names); // CLI11's own way clutters --help.
}

bool CommandLine::parse(int argc, const char* const* argv)
{
    try {
        app_->parse(argc, argv);
    } catch (const CLI::Success& request) {
        app_->exit(request);
        return false;
    } catch (const CLI::ParseError& error) {
        throw Failure(Status::usage, std::string(error.what()) + "; see --help");
    }
    for (std::vector<const char*> given : exclusive_) {
        std::erase_if(given, [this](const char* name) { return !has(name); });
        if (given.size() > 1)
            throw Failure(Status::usage, std::string(given[0]) + " excludes " + given[1]);
    }
    return true;
}

bool CommandLine::has(const char* name) const
{
    return app_->count(name) > 0;
}

int run_program(const std::function<Status()>& body)
{
    try {
        const Status status = body();
        if (!std::cout.flush())
            throw Failure("cannot write to standard output");
        return static_cast<int>(status);
    } catch (const std::exception& error) {
        tell_user(error.what());
        return static_cast<int>(status_of(error));
    }
}

} // namespace weft
