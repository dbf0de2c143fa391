// The report for programs: one document, printed only if the whole run succeeds.
#include "config.h"
#include "discovery.h"
#include "report.h"

#include <nlohmann/json.hpp>

#include <iostream>

namespace weft::bench {
namespace {

using Json = nlohmann::ordered_json;

Json describe_method(const Options& options)
{
    Json method{{"rounds", options.rounds},
                {"turn_ns", options.turn_time.count()},
                {"matching", name_of(options.matching)},
                {"threading", name_of(options.threading)},
                {"check", options.buffers == Buffers::checked},
                {"fresh", options.buffers != Buffers::reused},
                {"cpus", Json::array({options.cpus.leader})}};
    if (options.connect)
        method["server"] = options.connect->text();
    else
        method["cpus"].push_back(options.cpus.follower);
    return method;
}

Json describe_contestant(const Contestant& contestant, const Identity& identity)
{
    Json description{{"name", contestant.label}};
    if (!contestant.is_provider())
        return description;
    description["provider"] = identity.provider;
    description["domain"] = identity.domain;
    description["inject_size"] = identity.inject_size;
    description["environment"] = Json::object();
    for (const auto& [name, value] : contestant.environment)
        description["environment"][name] = value;
    description["lacks"] = Json::array();
    return description;
}

Json describe_ratio(Json description, const Ratio& ratio)
{
    description["median"] = ratio.median;
    description["lower_quartile"] = ratio.lower_quartile;
    description["upper_quartile"] = ratio.upper_quartile;
    return description;
}

class JsonReport final : public Report {
public:
    JsonReport(const Options& options, std::span<const Identity> identities)
        : contestants_(options.contestants)
    {
        document_["weft_bench"] = PACKAGE_VERSION;
        document_["libfabric"] = running_libfabric_version();
        document_["method"] = describe_method(options);
        for (std::size_t index = 0; index < identities.size(); ++index)
            document_["contestants"].push_back(
                describe_contestant(contestants_[index], identities[index]));
        document_["results"] = Json::array();
    }

    void add_heat(const std::vector<Result>& results) override
    {
        for (const Result& result : results) {
            if (result.lacking)
                note_lack(result);
            else
                document_["results"].push_back(describe(result));
        }
    }

    void finish() override
    {
        // Names come from the command line, and need not be UTF-8.
        std::cout << document_.dump(2, ' ', true, Json::error_handler_t::replace) << '\n';
    }

private:
    // Not among the results, so that a reader finds figures in every one of those.
    void note_lack(const Result& result)
    {
        Json& tests = document_["contestants"][result.contestant]["lacks"];
        const Json test = result.workload->name;
        if (std::find(tests.begin(), tests.end(), test) == tests.end())
            tests.push_back(test);
    }

    [[nodiscard]] Json describe(const Result& result) const
    {
        Json description{
            {"test", result.workload->name},  {"contestant", contestants_[result.contestant].label},
            {"size", result.turn.size},       {"header", result.turn.header},
            {"window", result.turn.window},   {"queue", name_of(result.turn.queue)},
            {"depth", result.turn.depth},     {"peers", result.turn.peers},
            {"threads", result.turn.threads}, {"unit", result.workload->unit},
            {"median", result.median},        {"p99", result.p99},
            {"rounds", result.rounds}};
        if (is_insertion(result.turn.pattern))
            description["resident_bytes"] = result.resident_bytes;
        if (const auto& speedup = result.speedup)
            description["speedup"] = describe_ratio(
                {{"baseline", contestants_[speedup->baseline].label}}, speedup->ratio);
        if (const auto& share = result.share)
            description["share"] = describe_ratio({{"of", result.workload->share_of}}, *share);
        return description;
    }

    std::span<const Contestant> contestants_;
    Json document_;
};

} // namespace

std::unique_ptr<Report> json_report(const Options& options, std::span<const Identity> identities)
{
    return std::make_unique<JsonReport>(options, identities);
}

} // namespace weft::bench
