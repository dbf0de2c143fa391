// The pieces of the report. All text from outside passes through these, which keep it from being
// taken for markup, and take out the names of endpoints.
#pragma once

#include "child.h"

namespace weft::verbs_report {

std::string plain(std::string_view text);
std::string table_head(const Words& titles);
std::string table_row(const Words& cells);
std::string verbatim(std::string_view text);

} // namespace weft::verbs_report
