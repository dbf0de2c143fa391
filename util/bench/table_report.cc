// The report for people. Each test case is printed as soon as it is over.
#include "cli/fabric.h"
#include "cli/terminal.h"
#include "cli/text.h"
#include "config.h"
#include "report.h"
#include "schedule.h"

#include <iomanip>
#include <iostream>

namespace weft::bench {
namespace {

constexpr int size_width = 10;
constexpr int figure_width = 12;

// What a row says besides its figures and its comparison.
std::string format_remark(const Result& result)
{
    if (is_insertion(result.turn.pattern))
        return format_figure(result.median * static_cast<double>(result.turn.peers),
                             *result.workload) +
               " in all, " + format_number(result.resident_bytes) + " B each";
    if (!result.share)
        return "";
    const auto& [median, lower, upper] = *result.share;
    return format_number(100 * median) + "% of " + std::string(result.workload->share_of) + " (" +
           format_number(100 * lower) + " to " + format_number(100 * upper) + ')';
}

class TableReport final : public Report {
public:
    TableReport(const Options& options, std::span<const Identity> identities) : options_(options)
    {
        print_method();
        for (std::size_t index = 0; index < identities.size(); ++index) {
            const Identity& identity = identities[index];
            if (options.contestants[index].is_provider())
                std::cout << printable(options.contestants[index].label + ": provider " +
                                       identity.provider + ", domain " + identity.domain)
                          << ", injects up to " << format_size(identity.inject_size)
                          << (identity.device.empty() ? "" : ", on " + printable(identity.device))
                          << '\n';
        }
        std::cout.flush();
    }

    void add_case(const std::vector<Result>& results) override
    {
        const Workload& workload = *results.front().workload;
        const std::size_t old_width = name_width_;
        for (const Result& result : results)
            name_width_ = std::max(name_width_, row_name(result).size());
        if (&workload != current_ || name_width_ != old_width) {
            std::cout << '\n';
            print_row(std::string(workload.name), "contestant", "median", "p99", "");
            current_ = &workload;
        }
        for (const Result& result : results)
            print_result(result);
        std::cout.flush();
    }

private:
    void print_method() const
    {
        std::cout << "weft_bench " PACKAGE_VERSION " on libfabric " << running_libfabric_version();
        if (options_.connect)
            std::cout << ", CPU " << options_.cpus.leader << " and server "
                      << printable(options_.connect->text());
        else
            std::cout << ", CPUs " << options_.cpus.leader << " and " << options_.cpus.follower;
        std::cout << ", " << options_.rounds << " rounds of " << format_duration(options_.turn_time)
                  << "\nmatching " << name_of(options_.matching) << ", threading "
                  << name_of(options_.threading) << ", window up to " << options_.window;
        if (options_.header > 0)
            std::cout << ", header " << format_size(options_.header);
        if (options_.on_device)
            std::cout << ", device memory";
        if (options_.buffers != Buffers::reused)
            std::cout << (options_.buffers == Buffers::fresh ? ", fresh buffers"
                                                             : ", every byte checked");
        std::cout << '\n';
    }

    void print_result(const Result& result) const
    {
        const Workload& workload = *result.workload;
        const std::string size = size_name(result.turn);
        if (result.lacking) {
            print_row(size, row_name(result), "-", "-", "lacks " + std::string(workload.name));
            return;
        }
        const std::string remark = format_remark(result);
        print_row(size, row_name(result), format_figure(result.median, workload),
                  format_figure(result.p99, workload),
                  remark + (!remark.empty() && result.speedup ? ", " : "") + comparison(result));
    }

    void print_row(const std::string& size, const std::string& name, const std::string& median,
                   const std::string& p99, const std::string& remark) const
    {
        std::cout << std::right << std::setw(size_width) << size << "  " << std::left
                  << std::setw(static_cast<int>(name_width_)) << name << std::right << ' '
                  << std::setw(figure_width) << median << ' ' << std::setw(figure_width) << p99
                  << (remark.empty() ? "" : "  ") << remark << '\n';
    }

    [[nodiscard]] std::string row_name(const Result& result) const
    {
        return printable(entry_name(options_.contestants[result.contestant], result.turn));
    }

    [[nodiscard]] std::string comparison(const Result& result) const
    {
        if (!result.speedup)
            return "";
        const std::size_t baseline = result.speedup->baseline;
        const auto& [median, lower, upper] = result.speedup->ratio;
        const char* plain = result.turn.threads > 1 ? "one thread" : "empty";
        const std::string rival =
            baseline == result.contestant ? plain : printable(options_.contestants[baseline].label);
        const bool faster = median >= 1;
        // Only a difference that both quartiles agree on stands out.
        const Colour colour = lower > 1 ? Colour::green : upper < 1 ? Colour::red : Colour::none;
        return paint(format_number(faster ? median : 1 / median) +
                         (faster ? "x faster" : "x slower"),
                     colour) +
               " than " + rival + " (" + format_number(faster ? lower : 1 / upper) + " to " +
               format_number(faster ? upper : 1 / lower) + ')';
    }

    const Options& options_;
    const Workload* current_ = nullptr;
    std::size_t name_width_ = std::string_view("contestant").size();
};

} // namespace

std::string format_figure(double figure, const Workload& workload)
{
    if (workload.unit == "ns")
        return format_duration(std::chrono::duration<double, std::nano>(figure));
    return format_number(figure) + ' ' + std::string(workload.unit);
}

std::unique_ptr<Report> table_report(const Options& options, std::span<const Identity> identities)
{
    return std::make_unique<TableReport>(options, identities);
}

} // namespace weft::bench
