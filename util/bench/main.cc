// weft_bench measures libfabric providers through the public API.
//
// This process, the controller, schedules test cases (schedule.h) and has the contestants take
// turns in each (runner.h). A contestant is a pair of worker processes (pair.h, worker.h), each
// with a backend that runs the timed loops (fabric_backend.h, floors.h, mpi_player.cc).
#include "cli/command_line.h"
#include "runner.h"
#include "server.h"

namespace weft::bench {
namespace {

void run_tests(const Options& options)
{
    std::vector<std::unique_ptr<Report>> reports;
    if (options.plot)
        reports.push_back(plot_report(options));
    const std::vector<TestCase> cases = schedule(options);
    Runner runner(options, cases);
    const auto make_report = options.json ? json_report : options.csv ? csv_report : table_report;
    reports.push_back(make_report(options, runner.identities()));

    for (std::size_t test_case = 0; test_case < cases.size(); ++test_case) {
        const std::vector<Result> results = runner.run(test_case);
        for (const auto& report : reports)
            report->add_case(results);
    }
    runner.close();
    for (const auto& report : reports)
        report->finish();
}

Status run(int argc, const char* const* argv)
{
    if (const std::optional<Options> options = parse_options(argc, argv))
        options->listen ? serve(*options) : run_tests(*options);
    return Status::success;
}

} // namespace
} // namespace weft::bench

int main(int argc, char** argv)
{
    return weft::run_program([&] { return weft::bench::run(argc, argv); });
}
