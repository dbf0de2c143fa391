#include "steps.h"

#include "cli/prefix.h"
#include "cli/text.h"
#include "counters.h"

namespace weft::verbs_report {
namespace {

// libfabric's log is left out, since it may quote a key from libfabric.conf.
std::string complaints_in(std::string_view log)
{
    std::string kept;
    for (const std::string_view line : split(log, '\n'))
        if ((line.starts_with("weft") && line.find(": listening on ") == std::string::npos) ||
            line.starts_with("libibverbs: ") ||
            line.find("error while loading") != std::string::npos)
            kept += std::string(line) + '\n';
    return kept;
}

} // namespace

void prepare_environment()
{
    unsetenv("FI_PROVIDER");
    const std::string path(variable("FI_PROVIDER_PATH"));
    const auto own = own_plugin_folder();
    if (own && std::ranges::none_of(split(path, ':'), has_plugin))
        setenv("FI_PROVIDER_PATH", (own->native() + (path.empty() ? "" : ':' + path)).c_str(), 1);
    // By default, rxm's completion queue is longer than soft-RoCE allows.
    setenv("FI_UNIVERSE_SIZE", "16", 0);
}

std::string sibling(const char* program)
{
    return folder_of_this_program() / program;
}

Child start_step(const std::string& step, const std::string& address, const Words& arguments)
{
    Words command{sibling(step == link_step ? "weft_info" : "weft_bench")};
    command.insert(command.end(), arguments.begin(), arguments.end());
    // The checks allow TCP as a job does, to see whether weft falls back to it.
    if (step == link_step) {
        command.insert(command.end(), {"--timeout", "15s"});
        return {command, Words{"FI_WEFT_LINKS=verbs,tcp"}};
    }
    if (step == payload_step) {
        command.insert(command.end(), {"--source", "any", "weft"});
        return {command, Words{"FI_WEFT_LINKS=verbs,tcp", "FI_LOG_LEVEL=info", "FI_LOG_PROV=weft"}};
    }
    command.insert(command.end(), {"--source", address});
    if (step == beside_rxm_step)
        command.emplace_back(rxm);
    else if (step != weft_step)
        throw Failure("there is no step \"" + step + '"');
    command.emplace_back("weft");
    return {command, Words{"FI_WEFT_LINKS=verbs"}};
}

Outcome outcome_of(const Child& child, const Channel& channel, Duration timeout)
{
    const Deadline deadline = Clock::now() + timeout;
    while (!child.status() && Clock::now() < deadline)
        channel.pause();
    const int status = child.status().value_or(Outcome::timed_out);
    const std::string log = child.log();
    return {status, child.output(), complaints_in(log), text_of(traffic_in(log))};
}

} // namespace weft::verbs_report
