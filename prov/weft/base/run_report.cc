#include "base/run_report.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <cstdlib>

#include "base/os/fd.h"
#include "base/os/no_cancel.h"
#include "base/text.h"

namespace weft {

// util/run/watcher.cc listens. The datagram is empty and gets no answer, so a stranger who takes
// the name gains nothing. The prefix keeps the variable from naming another program's socket.
void report_use_to_weft_run() noexcept
{
    static constinit std::atomic<bool> has_reported{false};
    if (has_reported)
        return;
    try {
        if (const char* id = secure_getenv("WEFT_RUN_ID")) {
            sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
            const std::size_t length =
                concat("weft_run.", id).copy(address.sun_path + 1, sizeof address.sun_path - 1);
            const NoCancel no_cancel;
            const Fd sender = Fd::opened_to("report to weft_run", [] {
                return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
            });
            // It fails if weft_run is on another host, or has heard from another rank.
            sendto(sender.get(), "", 0, 0, reinterpret_cast<const sockaddr*>(&address),
                   offsetof(sockaddr_un, sun_path) + 1 + length);
        }
        has_reported = true;
    } catch (const std::exception&) { // The next peer may find a descriptor free.
    }
}

} // namespace weft
