// The counters of weft's links and of the adapters' ports.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace weft::verbs_report {

// By link or port, and then by name.
using Counters = std::map<std::pair<std::string, std::string>, std::int64_t>;

// Adds up what weft's endpoints log as they close.
Counters traffic_in(std::string_view log);
// Those that count errors, retries, RNR and congestion.
Counters read_port_counters();

std::string text_of(const Counters& counters);
Counters parse_counters(const std::string& text);

} // namespace weft::verbs_report
