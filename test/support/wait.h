// Waits that drive progress, yield the CPU and have a deadline.
#pragma once

#include "check.h"

namespace weft::test {

// Something that every wait on one thread polls: at first, the thread that made it.
class Polled {
public:
    Polled() { attach(); }
    Polled(const Polled&) = delete;
    Polled& operator=(const Polled&) = delete;
    virtual ~Polled() { detach(); }

    virtual void poll() = 0;

    void attach(); // This thread's waits poll it from now on.
    void detach(); // They no longer do.
};

void poll_attached();
void detach_all();

// Deadlines only turn a hang into a report. They say nothing about speed.
inline constexpr int default_patience_seconds = 20;
inline constexpr int patience_ms = default_patience_seconds * 1000; // For a call that sleeps.

void wait_until(const std::function<bool()>& done, Where where = {},
                int patience_seconds = default_patience_seconds);

// Polls for a while, before a check that something has not happened.
void settle();

// For an outcome that the fault in question rules out, and that the progress thread can also spoil
// by getting there first while this thread is preempted. Checks that some attempt has it.
void check_wins_race(int attempts, const std::function<bool()>& attempt, Where where = {});

void sleep_ms(unsigned milliseconds);

} // namespace weft::test
