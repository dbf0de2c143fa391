// weft_bench measures libfabric providers through the public API.
//
// This process, the conductor, schedules heats (schedule.h) and has the contestants take turns in
// each (tournament.h). A contestant is a pair of worker processes (pair.h, worker.h), each with a
// player that runs the timed loops (fabric_player.h, floors.h, mpi_player.cc).
#include "cli/command_line.h"
#include "server.h"
#include "tournament.h"

namespace weft::bench {
namespace {

void conduct(const Options& options)
{
    std::vector<std::unique_ptr<Report>> reports;
    if (options.plot)
        reports.push_back(plot_report(options));
    const std::vector<Heat> heats = schedule(options);
    Tournament tournament(options, heats);
    const auto make_report = options.json ? json_report : options.csv ? csv_report : table_report;
    reports.push_back(make_report(options, tournament.identities()));

    for (std::size_t heat = 0; heat < heats.size(); ++heat) {
        const std::vector<Result> results = tournament.run(heat);
        for (const auto& report : reports)
            report->add_heat(results);
    }
    tournament.close();
    for (const auto& report : reports)
        report->finish();
}

Status run(int argc, const char* const* argv)
{
    if (const std::optional<Options> options = parse_options(argc, argv))
        options->listen ? serve(*options) : conduct(*options);
    return Status::success;
}

} // namespace
} // namespace weft::bench

int main(int argc, char** argv)
{
    return weft::run_program([&] { return weft::bench::run(argc, argv); });
}
