// An endpoint that sleeps rather than polls, in each way that libfabric has.
#pragma once

#include "window.h"

namespace weft::test {

enum class Sleep { in_sread, on_queue_descriptor, in_counter_wait, on_counter_descriptor };
inline constexpr std::array sleeps{Sleep::in_sread, Sleep::on_queue_descriptor,
                                   Sleep::in_counter_wait, Sleep::on_counter_descriptor};

const char* name_of(Sleep way);
void for_each_sleep(const std::function<void(Sleep way)>& body);

// Through FI_GETWAIT and fi_trywait.
int wait_descriptor(fid& object);
int try_wait(const Domain& domain, fid& object);

// Blocks on the object's descriptor, unless fi_trywait advises against it.
void sleep_on(const Domain& domain, fid& object, Where where = {});

class Sleeper {
public:
    explicit Sleeper(Sleep way, fi_threading threading = FI_THREAD_DOMAIN);

    // Sleeps until the operation has completed, and returns it.
    const Op& await(const Op& op, Where where = {});

    Endpoint endpoint;

private:
    void sleep_once(Where where);

    Sleep way_;
};

// The background thread makes up for a missed wake-up, but takes 128 ms or more to. So this fails
// if rounds take nearly that long more often than a busy host explains.
void check_no_round_is_late(std::size_t rounds, const std::function<void(std::size_t round)>& body,
                            Where where = {});

} // namespace weft::test
