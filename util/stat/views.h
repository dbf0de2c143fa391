// The ways to show a sample.
#pragma once

#include "sample.h"

namespace weft::stat {

// A row for each link of each endpoint, and beneath it for at most so many peers, busiest first.
std::string traffic_table(const Sample& sample, std::size_t most_peers);
std::string waiting_table(const Sample& sample);
// Receives that a message from their peer would meet, but for its tag.
std::vector<std::string> suspicions_about(const Endpoint& endpoint);

void print_json(const Sample& sample, bool with_queues);
void print_prometheus(const Sample& sample);

} // namespace weft::stat
