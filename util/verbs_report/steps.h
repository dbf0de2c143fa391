// The runs of weft_info and weft_bench. Each side builds its own command from a step's name, so the
// other side cannot make it run anything else.
#pragma once

#include "channel.h"

namespace weft::verbs_report {

// The names of the steps.
inline constexpr const char* link_step = "link";
inline constexpr const char* payload_step = "payload";
inline constexpr const char* weft_step = "weft";
inline constexpr const char* beside_rxm_step = "beside-rxm";

inline constexpr const char* rxm = "verbs;ofi_rxm";

struct Outcome {
    static constexpr int timed_out = -1;

    int status = 0;
    std::string output;
    std::string complaints; // weft's and the program's own lines of stderr
    std::string traffic;    // weft's counters, as counters.h writes them
};

// Makes libfabric find weft and every other provider, in all programs that start from now on.
void prepare_environment();

// A program that lies beside this one.
std::string sibling(const char* program);

// `address` is that of this side's adapter.
Child start_step(const std::string& step, const std::string& address, const Words& arguments);
Outcome outcome_of(const Child& child, const Channel& channel, Duration timeout);

} // namespace weft::verbs_report
