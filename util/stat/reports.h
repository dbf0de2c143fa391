// Reads back what weft_stat --waiting --json has printed on other hosts.
#pragma once

#include "sample.h"

namespace weft::stat {

// It rises when an older weft_stat would misread a report.
inline constexpr unsigned report_format = 1;

// Each file holds any number of reports, and "-" is standard input. Throws if one is damaged. Of an
// endpoint that is there twice, the last counts.
Sample join_reports(const std::vector<std::string>& paths);

} // namespace weft::stat
