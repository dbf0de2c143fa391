// Tells the weft_run that started this job, if any, that weft is carrying its traffic.
#pragma once

namespace weft {

// For each new peer. Only the first call that gets through does anything, and none waits.
void report_use_to_weft_run() noexcept;

} // namespace weft
