#include "report.h"

#include "cli/json.h"
#include "cli/terminal.h"
#include "cli/text.h"
#include "config.h"

#include <algorithm>
#include <array>
#include <iostream>

namespace weft::info {
namespace {

// In the order of Verdict.
constexpr std::array verdict_words{"ok", "left out", "warning", "error"};
constexpr std::array verdict_colours{Colour::green, Colour::dim, Colour::yellow, Colour::red};

std::string joined(const std::string& value, const std::string& reason)
{
    return value.empty() || reason.empty() ? value + reason : value + " (" + reason + ')';
}

} // namespace

bool has_error(const Report& report)
{
    return std::ranges::any_of(report, [](const Section& section) {
        return std::ranges::count(section.findings, Verdict::error, &Finding::verdict) > 0;
    });
}

void print_text(const Report& report)
{
    for (const Section& section : report) {
        Table table("lll");
        for (const Finding& finding : section.findings) {
            const auto verdict = static_cast<std::size_t>(finding.verdict);
            table.add({finding.name,
                       {verdict_words[verdict], verdict_colours[verdict]},
                       joined(finding.value, finding.reason)});
            if (!finding.fix.empty())
                table.add({"", {"fix", Colour::bold}, finding.fix});
        }
        std::cout << (&section == &report.front() ? "" : "\n") << paint(section.title, Colour::bold)
                  << '\n'
                  << (section.findings.empty() ? "  none\n" : table.text(2));
    }
}

void print_json(const Report& report)
{
    Json document = Json::object({{"weft_info", PACKAGE_VERSION}});
    for (const Section& section : report) {
        Json findings = Json::array();
        for (const Finding& finding : section.findings) {
            Json json =
                Json::object({{"name", finding.name},
                              {"verdict", verdict_words[static_cast<std::size_t>(finding.verdict)]},
                              {"value", finding.value},
                              {"reason", finding.reason},
                              {"fix", finding.fix}});
            for (const auto& [key, text] : finding.details)
                json.set(key, text);
            findings.push(json);
        }
        document.set(section.key, findings);
    }
    document.print();
}

} // namespace weft::info
