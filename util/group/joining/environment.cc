// Finding the other ranks by what a launcher or a user has put in the environment.
#include "bootstrap.h"
#include "cli/text.h"
#include "text.h"

#include <strings.h>

#include <charconv>

namespace weft::runtime {

namespace {

// Empty if it is not set.
std::string_view setting(const char* name)
{
    return trimmed(variable(name));
}

std::optional<int> parse_number(std::string_view text)
{
    int number = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc{} && end == text.data() + text.size() ? std::optional{number}
                                                                    : std::nullopt;
}

std::string_view required(const char* name)
{
    if (setting(name).empty())
        throw Error(Cause::invalid,
                    concat(name, " is not set; joining through a tracker needs RANK, "
                                 "WORLD_SIZE, MASTER_ADDR and MASTER_PORT"));
    return setting(name);
}

int required_number(const char* name)
{
    const std::optional<int> number = parse_number(required(name));
    if (!number || *number < 0)
        throw Error(Cause::invalid, concat(name, " is ", in_quotes(setting(name)),
                                           ", and must be a whole number from 0 to 2147483647"));
    return *number;
}

HostAndPort place_of(std::string_view host, std::string_view port, std::string_view port_source)
{
    const std::optional<int> number = parse_number(trimmed(port));
    if (!number || *number < 1 || *number > UINT16_MAX)
        throw Error(Cause::invalid, concat(port_source, " is ", in_quotes(port),
                                           ", and must be a number from 1 to 65535"));
    if (host.starts_with('[') && host.ends_with(']'))
        host = host.substr(1, host.size() - 2);
    return {std::string{host}, concat(*number)};
}

// Each of its processes would otherwise do the whole job alone.
void reject_other_launchers()
{
    for (const char* name : {"PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
        if (parse_number(setting(name)).value_or(1) > 1)
            throw Error(
                Cause::unsupported,
                concat(name, " is ", setting(name),
                       ", but the launcher offers no PMIx; use srun --mpi=pmix or Open MPI's "
                       "mpirun, set RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, or join "
                       "through an allgather"));
    }
}

} // namespace

bool is_switched_on(const char* name)
{
    const std::string value{setting(name)};
    const auto is_value = [&](const char* word) { return strcasecmp(value.c_str(), word) == 0; };
    if (std::ranges::any_of(std::array{"1", "yes", "true", "on"}, is_value))
        return true;
    if (std::ranges::any_of(std::array{"", "0", "no", "false", "off"}, is_value))
        return false;
    throw Error(Cause::invalid, concat(name, " is ", in_quotes(value), ", and must be 1 or 0"));
}

HostAndPort parse_tracker(std::string_view text)
{
    std::string_view address = trimmed(text);
    if (address.starts_with("tcp://"))
        address.remove_prefix(6);
    const std::size_t colon = address.rfind(':');
    const std::string_view host = trimmed(address.substr(0, colon));
    if (colon == std::string_view::npos || host.empty() ||
        (host.find(':') != std::string_view::npos && !host.ends_with(']')))
        throw Error(Cause::invalid, concat("the tracker's address is ", in_quotes(text),
                                           ", and must be like host:29500 or [::1]:29500"));
    return place_of(host, address.substr(colon + 1), "the tracker's port");
}

std::unique_ptr<Communicator> bootstrap_from_environment(const GroupOptions& options)
{
    if (!setting("RANK").empty() || !setting("WORLD_SIZE").empty()) {
        const int rank = required_number("RANK");
        const int size = required_number("WORLD_SIZE");
        check_rank_and_size(rank, size);
        if (size == 1)
            return bootstrap_alone(options);
        const std::string_view host = required("MASTER_ADDR");
        return bootstrap_through_tracker(place_of(host, required("MASTER_PORT"), "MASTER_PORT"),
                                         rank, size, options);
    }
    if (!setting("PMIX_NAMESPACE").empty())
        return bootstrap_through_pmix(options);
    reject_other_launchers();
    return bootstrap_alone(options);
}

} // namespace weft::runtime
