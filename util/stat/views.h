// The ways to show a sample.
#pragma once

#include "sample.h"

namespace weft::stat {

// A row for each link of each endpoint, and beneath it for at most so many peers, busiest first.
// Columns that would end beyond `width` are left out.
std::string traffic_table(const Sample& sample, std::size_t most_peers,
                          std::size_t width = SIZE_MAX);
std::string waiting_table(const Sample& sample);

void print_json(const Sample& sample, bool with_queues);
void print_prometheus(const Sample& sample);

} // namespace weft::stat
