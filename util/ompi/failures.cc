#include "failures.h"

#include <chrono>
#include <string>
#include <thread>

#include "endpoint.h"
#include "error.h"

namespace weft::ompi {
namespace {

// weft sees a death before the launcher does. If this rank ended first, the job's status and last
// words would be about it, and not about the one that crashed.
void let_launcher_react()
{
    static std::once_flag once;
    std::call_once(once, [] { std::this_thread::sleep_for(std::chrono::seconds{3}); });
}

void explain_failure(const fi_weft_error& details, const char* text)
{
    const bool is_about_peer = details.addr != FI_ADDR_NOTAVAIL;
    const bool is_gone =
        details.cause != FI_WEFT_CAUSE_OTHER && details.cause != FI_WEFT_CAUSE_MISMATCH;
#if OPAL_ENABLE_FT_MPI
    if (tolerates_faults() && is_gone) {
        if (is_about_peer && details.cause != FI_WEFT_CAUSE_CLOSED) {
            opal_proc_t* process = ompi_proc_for_name(endpoint->peers.process_at(details.addr));
            ompi_errhandler_proc_failed(reinterpret_cast<ompi_proc_t*>(process));
        }
        return;
    }
#endif
    if (details.cause == FI_WEFT_CAUSE_DIED)
        let_launcher_react();
    if (!is_gone || !is_about_peer)
        return tell_user(text);

    // All the operations to a peer fail together.
    static std::atomic<fi_addr_t> last_told = FI_ADDR_NOTAVAIL;
    if (last_told.exchange(details.addr) != details.addr) {
        const opal_vpid_t rank = endpoint->peers.process_at(details.addr).vpid;
        tell_user("rank " + std::to_string(rank) + " is lost: " + details.reason);
    }
}

} // namespace

void report_failure(const fi_weft_error& details, const char* text) noexcept
{
    entry<explain_failure>(details, text);
}

void report_lost_message(int fabric_error) noexcept
{
    // Ranks finalize in any order, and one that has done so wants no more messages.
    if (fabric_error != FI_ESHUTDOWN && !tolerates_faults())
        ompi_errhandler_invoke(nullptr, nullptr, 0, error_class_of(fabric_error), "pml weft");
}

} // namespace weft::ompi
