// Why the jobs of a sample may be stuck. diagnosis.h has what one endpoint shows by itself.
#pragma once

#include "sample.h"

namespace weft::stat {

struct Finding {
    const char* kind; // as weft_stat(1) lists them
    std::string summary;
    std::vector<std::string> details{}; // a few lines, however many processes there are
    std::vector<const Process*> processes{};
};

// Job by job. They point into the sample.
std::vector<Finding> findings_in(const Sample& sample);

} // namespace weft::stat
