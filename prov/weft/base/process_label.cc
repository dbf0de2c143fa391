#include "base/process_label.h"

#include <sys/utsname.h>

#include <charconv>
#include <cstdlib>
#include <cstring>

namespace weft {

page::Label label_of_this_process()
{
    page::Label label;
    if (utsname system{}; uname(&system) == 0)
        label.host.assign(system.nodename);
    // The innermost launcher first: mpirun may run under srun, and torchrun under either.
    for (const char* variable : {"RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}) {
        const char* text = std::getenv(variable);
        if (!text)
            continue;
        const char* end = text + std::strlen(text);
        std::uint32_t rank = 0;
        if (const auto read = std::from_chars(text, end, rank);
            read.ec == std::errc{} && read.ptr == end) {
            label.rank = rank;
            break;
        }
    }
    return label;
}

} // namespace weft
