#include "sleeper.h"

#include "usage.h"

#include <sys/sysinfo.h>
#include <unistd.h>

#include <sstream>

namespace weft::test {
namespace {

Options options_for(Sleep way, fi_threading threading)
{
    const bool has_descriptor =
        way == Sleep::on_queue_descriptor || way == Sleep::on_counter_descriptor;
    const bool has_counter = way == Sleep::in_counter_wait || way == Sleep::on_counter_descriptor;
    return {.caps = one_sided_caps,
            .threading = threading,
            .wait_obj = has_descriptor ? FI_WAIT_FD : FI_WAIT_UNSPEC,
            .counted = has_counter ? FI_SEND | FI_RECV | FI_READ | FI_WRITE : 0,
            .one_counter = true};
}

// How long the main threads of this process, its parent and its children have run or been ready to.
Seconds time_worked_by_family()
{
    std::istringstream family{contents_of("/proc/thread-self/children") + " self " +
                              std::to_string(getppid())};
    double nanoseconds = 0;
    for (std::string process; family >> process;) {
        double running = 0;
        double ready = 0;
        std::istringstream{contents_of("/proc/" + process + "/schedstat")} >> running >> ready;
        nanoseconds += running + ready;
    }
    return Seconds{nanoseconds * 1e-9};
}

// In the guest or under a sanitizer, a round's work alone can take as long as a missed wake-up, in
// which nobody works. Nothing else runs in the guest, so there all of the CPUs' time counts.
Seconds time_worked()
{
    if (!in_guest())
        return sanitized() ? time_worked_by_family() : Seconds{};
    double up = 0;
    double idle = 0;
    std::istringstream{contents_of("/proc/uptime")} >> up >> idle;
    return Seconds{up * get_nprocs() - idle};
}

} // namespace

const char* name_of(Sleep way)
{
    constexpr std::array names{"in fi_cq_sread", "on a queue's descriptor", "in fi_cntr_wait",
                               "on a counter's descriptor"};
    return names[static_cast<std::size_t>(way)];
}

void for_each_sleep(const std::function<void(Sleep)>& body)
{
    for (const Sleep way : sleeps) {
        const Note note{"sleep", name_of(way)};
        run_afresh([&] { body(way); });
    }
}

int wait_descriptor(fid& object)
{
    int fd = -1;
    CHECK_EQ(fi_control(&object, FI_GETWAIT, &fd), 0);
    CHECK_GE(fd, 0);
    return fd;
}

int try_wait(const Domain& domain, fid& object)
{
    fid* list = &object;
    return fi_trywait(domain.fabric.get(), &list, 1);
}

void sleep_on(const Domain& domain, fid& object, Where where)
{
    const int fd = wait_descriptor(object);
    const int result = try_wait(domain, object);
    if (result == -FI_EAGAIN)
        return;
    CHECK_EQ(result, 0);
    if (!is_readable(fd, patience_ms))
        fail("the descriptor never became readable", where);
}

Sleeper::Sleeper(Sleep way, fi_threading threading)
    : endpoint{options_for(way, threading)}, way_{way}
{}

const Op& Sleeper::await(const Op& op, Where where)
{
    while (!op.done())
        sleep_once(where);
    return op;
}

void Sleeper::sleep_once(Where where)
{
    fid_cq* cq = endpoint.send_cq();
    if (way_ == Sleep::in_sread) {
        const Stopwatch stopwatch; // A signal ends it sooner.
        if (!endpoint.take_entries(cq, patience_ms) &&
            stopwatch.elapsed().count() >= default_patience_seconds)
            fail("fi_cq_sread gave nothing", where);
        return;
    }
    if (way_ == Sleep::on_queue_descriptor) {
        if (!endpoint.take_entries(cq))
            sleep_on(endpoint.domain(), cq->fid, where);
        return;
    }

    // The counter first: what completes once the queue has been found empty then changes it.
    fid_cntr* counter = endpoint.counter(FI_SEND);
    const std::uint64_t seen = fi_cntr_read(counter);
    fi_cntr_readerr(counter);
    if (endpoint.take_entries(cq))
        return;
    if (way_ == Sleep::on_counter_descriptor)
        return sleep_on(endpoint.domain(), counter->fid, where);
    const int result = fi_cntr_wait(counter, seen + 1, patience_ms);
    if (result != 0 && result != -FI_EAVAIL)
        fail(std::string{"fi_cntr_wait: "} + fi_strerror(-result), where);
}

void check_no_round_is_late(std::size_t rounds, const std::function<void(std::size_t)>& body,
                            Where where)
{
    constexpr Seconds late{0.1};
    const std::size_t excused = 2 + rounds / (sanitized() ? 20 : 5000);
    std::size_t late_rounds = 0;
    for (std::size_t round = 0; round < rounds; ++round) {
        const Seconds worked_before = time_worked();
        const Stopwatch stopwatch;
        body(round);
        const Seconds elapsed = stopwatch.elapsed();
        const bool is_late = elapsed > late && elapsed - (time_worked() - worked_before) > late;
        if (is_late && ++late_rounds > excused) {
            fail(std::to_string(late_rounds) + " of the first " + std::to_string(round + 1) +
                     " rounds took as long as a missed wake-up",
                 where);
        }
    }
}

} // namespace weft::test
