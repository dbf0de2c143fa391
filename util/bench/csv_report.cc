// The report for spreadsheets: one line for each result, as soon as its test case is over.
#include "cli/text.h"
#include "report.h"

#include <iostream>

namespace weft::bench {
namespace {

std::string csv_field(std::string_view text)
{
    // A spreadsheet would take some first characters for a formula.
    std::string field = text.find_first_of("=+-@") == 0 ? "\"'" : "\"";
    for (const char letter : printable(text))
        field.append(letter == '"' ? 2 : 1, letter);
    return field + '"';
}

class CsvReport final : public Report {
public:
    explicit CsvReport(const Options& options) : contestants_(options.contestants)
    {
        std::cout << "test,contestant,size,header,window,queue,depth,peers,threads,unit,median,p99,"
                     "baseline,speedup,speedup_lower_quartile,speedup_upper_quartile\n";
    }

    void add_case(const std::vector<Result>& results) override
    {
        for (const Result& result : results) {
            if (result.lacking)
                continue;
            const Turn& turn = result.turn;
            std::cout << result.workload->name << ','
                      << csv_field(contestants_[result.contestant].label) << ',' << turn.size << ','
                      << turn.header << ',' << turn.window << ',' << name_of(turn.queue) << ','
                      << turn.depth << ',' << turn.peers << ',' << turn.threads << ','
                      << result.workload->unit << ',' << result.median << ',' << result.p99 << ',';
            if (const auto& speedup = result.speedup)
                std::cout << csv_field(contestants_[speedup->baseline].label) << ','
                          << speedup->ratio.median << ',' << speedup->ratio.lower_quartile << ','
                          << speedup->ratio.upper_quartile << '\n';
            else
                std::cout << ",,,\n";
        }
        std::cout.flush();
    }

private:
    std::span<const Contestant> contestants_;
};

} // namespace

std::unique_ptr<Report> csv_report(const Options& options, std::span<const Identity> /*identities*/)
{
    return std::make_unique<CsvReport>(options);
}

} // namespace weft::bench
