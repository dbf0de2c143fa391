// What goes wrong in one run. The seed decides which kinds of fault there are, and how many.
#pragma once

#include "sim/job.h"

namespace weft::sim {

class Faults {
public:
    Faults(Random& random, Job& job);

private:
    void after_step(End& end);
    void strike(End& end);
    void partition();

    Random& random_;
    Job& job_;
    Network& network_;
    std::uint64_t odds_; // for each step
    // They run out, so that the job can end.
    std::uint64_t faults_left_;
    std::uint64_t deaths_left_;
    std::uint64_t closes_left_;
};

} // namespace weft::sim
