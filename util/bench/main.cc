// weft_bench measures libfabric providers through the public API.
//
// This process, the conductor, schedules heats (schedule.h) and has the contestants take turns in
// each (tournament.h). A contestant is a pair of worker processes (pair.h, worker.h), each with a
// player that runs the timed loops (fabric_player.h, floors.h, mpi_player.cc).
#include "server.h"
#include "text.h"
#include "tournament.h"

#include <iostream>

namespace weft::bench {
namespace {

void conduct(const Options& options)
{
    const std::vector<Heat> heats = schedule(options);
    Tournament tournament(options, heats);
    const auto make_report = options.json ? json_report : table_report;
    const std::unique_ptr<Report> report = make_report(options, tournament.identities());
    for (std::size_t heat = 0; heat < heats.size(); ++heat)
        report->add_heat(tournament.run(heat));
    tournament.close();
    report->finish();
}

Status run(int argc, const char* const* argv)
{
    try {
        if (const std::optional<Options> options = parse_options(argc, argv))
            options->listen ? serve(*options) : conduct(*options);
        if (!std::cout.flush())
            throw Failure("cannot write to standard output");
        return Status::success;
    } catch (const std::exception& error) {
        tell_user(error.what());
        return status_of(error);
    }
}

} // namespace
} // namespace weft::bench

int main(int argc, char** argv)
{
    return static_cast<int>(weft::bench::run(argc, argv));
}
