#include "partner.h"

#include "cli/text.h"
#include "counters.h"
#include "steps.h"
#include "survey.h"

#include <unistd.h>

namespace weft::verbs_report {
namespace {

// Empty if the server ends first, or takes too long.
std::string await_listener(const Child& server, const Channel& leader, Duration timeout)
{
    constexpr std::string_view lead = ": listening on ";
    for (const Deadline deadline = Clock::now() + timeout;
         !server.status() && Clock::now() < deadline; leader.pause()) {
        const std::string log = server.log();
        const std::size_t start = log.find(lead);
        if (const std::size_t end = log.find('\n', start); end != std::string::npos)
            return log.substr(start + lead.size(), end - start - lead.size());
    }
    return "";
}

void serve_step(Channel& leader, const std::string& step, const std::string& address,
                Duration timeout)
{
    const Child server = start_step(step, address, {"--listen", HostPort{address, 0}.text()});
    leader.send({await_listener(server, leader, timeout)});
    const Duration grace = parse_duration(leader.receive(timeout + slack, 2)[1]);
    const Outcome outcome = outcome_of(server, leader, grace);
    leader.send({std::to_string(outcome.status), outcome.complaints, outcome.traffic});
}

} // namespace

void serve(Channel& leader, bool takes_settings)
{
    const Words opening = leader.receive(slack);
    if (opening.size() < 2 || opening[0] != "begin")
        throw Failure("the other side's message is garbled");
    const Duration timeout = parse_duration(opening[1]);
    if (takes_settings)
        for (const std::string& setting : std::span(opening).subspan(2))
            if (const std::size_t equals = setting.find('='); equals != std::string::npos)
                setenv(setting.substr(0, equals).c_str(), &setting[equals + 1], 1);
    prepare_environment();
    const Survey survey = Survey::of_this_host(leader, timeout);
    leader.send(survey.words());

    for (Words request; (request = leader.receive(2 * timeout + slack)) != Words{"end"};) {
        if (request == Words{"ports"})
            leader.send({text_of(read_port_counters())});
        else if (request.size() == 3 && request[0] == "listen" &&
                 std::ranges::count(survey.addresses, request[2]) > 0)
            serve_step(leader, request[1], request[2], timeout);
        else
            throw Failure("the other side's message is garbled");
    }
}

Words settings_to_pass_on()
{
    Words settings;
    for (char** entry = environ; *entry; ++entry)
        if (const std::string_view setting = *entry;
            setting.starts_with("FI_") || setting.starts_with("LD_LIBRARY_PATH="))
            settings.emplace_back(setting);
    return settings;
}

} // namespace weft::verbs_report
