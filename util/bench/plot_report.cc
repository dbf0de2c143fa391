// The report as a picture: an SVG with one chart for each test, and a curve for each contestant.
#include "cli/text.h"
#include "report.h"
#include "schedule.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

namespace weft::bench {
namespace {

// Those of Okabe and Ito, which readers with any kind of colour vision can tell apart.
constexpr std::array curve_colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                   "#e69f00", "#56b4e9", "#000000"};

constexpr int picture_width = 760;
constexpr int plot_left = 80;
constexpr int plot_right = 720;
constexpr int plot_top = 36;
constexpr int plot_bottom = 296;
constexpr int legend_top = 342;
constexpr int line_height = 18;

std::string xml_text(std::string_view text)
{
    std::string safe;
    for (const char letter : printable(text))
        safe += letter == '<'   ? "&lt;"
                : letter == '>' ? "&gt;"
                : letter == '&' ? "&amp;"
                                : std::string{letter};
    return safe;
}

class Chart {
public:
    explicit Chart(const Workload& workload) : workload_(workload) {}

    [[nodiscard]] const Workload& workload() const { return workload_; }
    [[nodiscard]] int height() const
    {
        return legend_top + line_height * static_cast<int>(curves_.size());
    }

    void add(const std::string& name, std::size_t style, const Result& result)
    {
        const std::uint64_t size =
            is_insertion(result.turn.pattern) ? result.turn.peers : result.turn.size;
        curves_[{style, name}][size] = result.median;
        sizes_[size] = size_name(result.turn);
        lowest_ = std::min(lowest_, result.median);
        highest_ = std::max(highest_, result.median);
    }

    void draw(std::ostream& svg) const
    {
        write(svg, plot_left, plot_top - 14, "start", std::string(workload_.name),
              R"( font-weight="bold" font-size="15")");
        draw_grid(svg);
        int row = legend_top;
        for (const auto& [key, points] : curves_) {
            const char* colour = curve_colours[key.first % curve_colours.size()];
            svg << "<g fill=\"" << colour
                << "\"><polyline fill=\"none\" stroke-width=\"2\" stroke=\"" << colour
                << (key.first < curve_colours.size() ? "" : "\" stroke-dasharray=\"6 4")
                << "\" points=\"";
            for (const auto& [size, figure] : points)
                svg << x_of(size) << ',' << y_of(figure) << ' ';
            svg << "\"/>\n";
            for (const auto& [size, figure] : points)
                svg << "<circle r=\"3\" cx=\"" << x_of(size) << "\" cy=\"" << y_of(figure)
                    << "\"/>";
            svg << "<circle r=\"5\" cx=\"" << plot_left + 5 << "\" cy=\"" << row - 4
                << "\"/></g>\n";
            write(svg, plot_left + 18, std::exchange(row, row + line_height), "start", key.second);
        }
    }

private:
    static void write(std::ostream& svg, double x, double y, const char* anchor,
                      const std::string& text, const char* style = "")
    {
        svg << "<text x=\"" << x << "\" y=\"" << y << "\" text-anchor=\"" << anchor << '"' << style
            << '>' << xml_text(text) << "</text>\n";
    }

    // Times span decades, and rates start at zero.
    [[nodiscard]] bool is_time() const { return workload_.unit == "ns"; }

    [[nodiscard]] std::vector<double> levels() const
    {
        std::vector<double> levels;
        if (is_time()) {
            levels.push_back(std::pow(10, std::floor(std::log10(std::max(lowest_, 1e-3)))));
            while (levels.size() < 2 || levels.back() < highest_)
                levels.push_back(10 * levels.back());
            return levels;
        }
        double step = std::pow(10, std::floor(std::log10(std::max(highest_, 1e-9))));
        step /= highest_ < 2 * step ? 5 : highest_ < 5 * step ? 2 : 1;
        for (levels.push_back(0); levels.size() < 2 || levels.back() < highest_;)
            levels.push_back(levels.back() + step);
        return levels;
    }

    [[nodiscard]] double y_of(double figure) const
    {
        const std::vector<double> marks = levels();
        const double share =
            is_time() ? std::log(figure / marks.front()) / std::log(marks.back() / marks.front())
                      : figure / marks.back();
        return plot_bottom - share * (plot_bottom - plot_top);
    }

    [[nodiscard]] double x_of(std::uint64_t size) const
    {
        const auto scale = [](std::uint64_t bytes) {
            return bytes == 0 ? -1 : std::log2(static_cast<double>(bytes));
        };
        const double first = scale(sizes_.begin()->first);
        const double span = scale(sizes_.rbegin()->first) - first;
        return plot_left +
               (span > 0 ? (scale(size) - first) / span : 0.5) * (plot_right - plot_left);
    }

    void draw_grid(std::ostream& svg) const
    {
        constexpr double room_for_label = 56;
        for (const double level : levels()) {
            svg << R"(<path stroke="#ddd" d="M)" << plot_left << ' ' << y_of(level) << 'H'
                << plot_right << "\"/>";
            write(svg, plot_left - 8, y_of(level) + 4, "end", format_figure(level, workload_));
        }
        double taken = -room_for_label;
        for (const auto& [size, name] : sizes_) {
            if (x_of(size) < taken + room_for_label)
                continue;
            taken = x_of(size);
            svg << R"(<path stroke="#eee" d="M)" << taken << ' ' << plot_top << 'V' << plot_bottom
                << "\"/>";
            write(svg, taken, plot_bottom + line_height, "middle", name);
        }
    }

    const Workload& workload_;
    // By style and name.
    std::map<std::pair<std::size_t, std::string>, std::map<std::uint64_t, double>> curves_;
    std::map<std::uint64_t, std::string> sizes_;
    double lowest_ = HUGE_VAL;
    double highest_ = 0;
};

class PlotReport final : public Report {
public:
    explicit PlotReport(const Options& options)
        : contestants_(options.contestants), path_(options.plot.value())
    {
        if (!lower_case(path_).ends_with(".svg"))
            throw Failure(Status::usage, "--plot writes SVG, so give a name that ends in .svg");
        const std::string folder = std::filesystem::absolute(path_).parent_path();
        check_system(access((access(path_.c_str(), F_OK) == 0 ? path_ : folder).c_str(), W_OK),
                     "write " + path_);
    }

    void add_case(const std::vector<Result>& results) override
    {
        for (const Result& result : results) {
            if (result.lacking)
                continue;
            if (charts_.empty() || &charts_.back().workload() != result.workload)
                charts_.emplace_back(*result.workload);
            const std::string name = entry_name(contestants_[result.contestant], result.turn);
            charts_.back().add(name, styles_.try_emplace(name, styles_.size()).first->second,
                               result);
        }
    }

    void finish() override
    {
        std::ostringstream body;
        int height = 0;
        for (const Chart& chart : charts_) {
            body << "<g transform=\"translate(0 " << std::exchange(height, height + chart.height())
                 << ")\">\n";
            chart.draw(body);
            body << "</g>\n";
        }
        std::ofstream file(path_);
        file
            << R"(<svg xmlns="http://www.w3.org/2000/svg" font-family="sans-serif" font-size="12" width=")"
            << picture_width << "\" height=\"" << height << "\">\n"
            << R"(<rect width="100%" height="100%" fill="white"/>)" << '\n'
            << body.str() << "</svg>\n";
        check_system(file.flush() ? 0 : -1, "write " + path_);
    }

private:
    std::span<const Contestant> contestants_;
    std::string path_;
    std::vector<Chart> charts_;
    std::map<std::string, std::size_t> styles_; // so that a curve has one colour in all charts
};

} // namespace

std::unique_ptr<Report> plot_report(const Options& options)
{
    return std::make_unique<PlotReport>(options);
}

} // namespace weft::bench
