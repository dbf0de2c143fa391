// The report for programs: one document, printed only if the whole run succeeds.
#include "cli/json.h"
#include "config.h"
#include "discovery.h"
#include "report.h"

#include <algorithm>

namespace weft::bench {
namespace {

Json describe_method(const Options& options)
{
    Json cpus = Json::array();
    cpus.push(options.cpus.leader);
    if (!options.connect)
        cpus.push(options.cpus.follower);
    Json method = Json::object({{"rounds", options.rounds},
                                {"turn_ns", options.turn_time.count()},
                                {"matching", name_of(options.matching)},
                                {"threading", name_of(options.threading)},
                                {"check", options.buffers == Buffers::checked},
                                {"fresh", options.buffers != Buffers::reused},
                                {"device", options.on_device},
                                {"cpus", cpus}});
    return options.connect ? method.set("server", options.connect->text()) : method;
}

Json describe_contestant(const Contestant& contestant, const Identity& identity,
                         const std::vector<std::string_view>& lacks)
{
    Json description = Json::object({{"name", contestant.label}});
    if (!contestant.is_provider())
        return lacks.empty() ? description : description.set("lacks", lacks);
    Json environment = Json::object();
    for (const auto& [name, value] : contestant.environment)
        environment.set(name, name == key_setting ? "..." : value);
    return description.set("provider", identity.provider)
        .set("domain", identity.domain)
        .set("inject_size", identity.inject_size)
        .set("device", identity.device)
        .set("environment", environment)
        .set("lacks", lacks);
}

Json describe_ratio(const char* role, std::string_view other, const Ratio& ratio)
{
    return Json::object({{role, other},
                         {"median", ratio.median},
                         {"lower_quartile", ratio.lower_quartile},
                         {"upper_quartile", ratio.upper_quartile}});
}

class JsonReport final : public Report {
public:
    JsonReport(const Options& options, std::span<const Identity> identities)
        : options_(options), identities_(identities), lacks_(identities.size())
    {}

    void add_case(const std::vector<Result>& results) override
    {
        for (const Result& result : results) {
            // A lack is not among the results, so that a reader finds figures in every one of
            // those.
            std::vector<std::string_view>& lacks = lacks_[result.contestant];
            if (!result.lacking)
                results_.push(describe(result));
            else if (std::ranges::count(lacks, result.workload->name) == 0)
                lacks.push_back(result.workload->name);
        }
    }

    void finish() override
    {
        Json contestants = Json::array();
        for (std::size_t index = 0; index < identities_.size(); ++index)
            contestants.push(describe_contestant(options_.contestants[index], identities_[index],
                                                 lacks_[index]));
        Json::object({{"weft_bench", PACKAGE_VERSION},
                      {"libfabric", running_libfabric_version()},
                      {"method", describe_method(options_)},
                      {"contestants", contestants},
                      {"results", results_}})
            .print();
    }

private:
    [[nodiscard]] Json describe(const Result& result) const
    {
        Json description =
            Json::object({{"test", result.workload->name},
                          {"contestant", options_.contestants[result.contestant].label},
                          {"size", result.turn.size},
                          {"header", result.turn.header},
                          {"window", result.turn.window},
                          {"queue", name_of(result.turn.queue)},
                          {"depth", result.turn.depth},
                          {"peers", result.turn.peers},
                          {"threads", result.turn.threads},
                          {"unit", result.workload->unit},
                          {"median", result.median},
                          {"p99", result.p99},
                          {"rounds", result.rounds}});
        if (is_insertion(result.turn.pattern))
            description.set("resident_bytes", result.resident_bytes);
        if (const auto& speedup = result.speedup)
            description.set("speedup", describe_ratio("baseline",
                                                      options_.contestants[speedup->baseline].label,
                                                      speedup->ratio));
        if (const auto& share = result.share)
            description.set("share", describe_ratio("of", result.workload->share_of, *share));
        return description;
    }

    const Options& options_;
    std::span<const Identity> identities_;
    std::vector<std::vector<std::string_view>> lacks_;
    Json results_ = Json::array();
};

} // namespace

std::unique_ptr<Report> json_report(const Options& options, std::span<const Identity> identities)
{
    return std::make_unique<JsonReport>(options, identities);
}

} // namespace weft::bench
