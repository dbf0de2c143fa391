#include "counters.h"

#include "cli/text.h"
#include "survey.h"

#include <array>
#include <sstream>

namespace weft::verbs_report {
namespace {

// Each driver has names of its own.
bool counts_trouble(std::string_view counter)
{
    constexpr std::array parts{"err", "rnr",     "retr",   "timeout", "seq", "nak",
                               "dup", "discard", "drop",   "out_of",  "oos", "down",
                               "cnp", "ecn",     "exceed", "wait",    "fail"};
    const std::string name = lower_case(counter);
    return std::ranges::any_of(
        parts, [&](const char* part) { return name.find(part) != std::string::npos; });
}

} // namespace

Counters traffic_in(std::string_view log)
{
    Counters sums;
    for (const std::string_view line : split(log, '\n')) {
        const std::size_t start = line.find(" endpoint ");
        if (start == std::string_view::npos)
            continue;
        std::istringstream words{std::string(line.substr(start))};
        std::string word;
        std::string link;
        if (!(words >> word >> word >> word >> link) || word != "link" || !link.ends_with(':'))
            continue;
        link.pop_back();
        std::int64_t value = 0;
        while (std::getline(words >> std::ws, word, '=') >> value)
            sums[{link, word}] += value;
    }
    return sums;
}

Counters read_port_counters()
{
    Counters counters;
    for (const Path& device : entries_of(rdma_devices))
        for (const Path& port : entries_of(device / "ports"))
            for (const char* folder : {"counters", "hw_counters"})
                for (const Path& file : entries_of(port / folder))
                    if (std::int64_t value = 0; counts_trouble(file.filename().native()) &&
                                                std::istringstream(contents_of(file)) >> value)
                        counters[{port_name(port), file.filename()}] = value;
    return counters;
}

std::string text_of(const Counters& counters)
{
    std::ostringstream text;
    for (const auto& [key, value] : counters)
        text << key.first << ' ' << key.second << ' ' << value << '\n';
    return text.str();
}

Counters parse_counters(const std::string& text)
{
    Counters counters;
    std::istringstream words(text);
    Counters::key_type key;
    // Unsigned and narrow enough that no sum of them overflows.
    for (std::uint64_t value = 0; words >> key.first >> key.second >> value;)
        counters[key] = static_cast<std::int64_t>(value % (std::uint64_t{1} << 56));
    return counters;
}

} // namespace weft::verbs_report
