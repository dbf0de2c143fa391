// Several processes that run one body, and learn each other's names as a launcher would tell them.
#pragma once

#include "endpoint.h"
#include "process.h"

namespace weft::test {

struct JobBoard; // Shared by all the processes.

class Rank {
public:
    Rank(JobBoard& board, std::size_t index, std::size_t count, const Channel& launcher)
        : index{index}, count{count}, launcher{launcher}, board_{board}
    {}

    // Every rank calls these. The first polls, but naps in between.
    void barrier();
    // All endpoints learn all names, with addresses that count up from rank 0's first endpoint.
    // Returns the address of this rank's first. Once for each job.
    fi_addr_t introduce(const std::vector<Endpoint*>& endpoints);

    const std::size_t index;
    const std::size_t count;
    const Channel& launcher;

private:
    JobBoard& board_;
    std::size_t barriers_ = 0;
};

class Job {
public:
    Job(std::size_t ranks, const std::function<void(Rank& rank)>& body);

    Process& operator[](std::size_t rank) { return ranks_[rank]; }

    void join(Where where = {}); // Fails as soon as any rank has.

private:
    std::shared_ptr<JobBoard> board_;
    std::deque<Process> ranks_;
};

// Several endpoints of one domain, for a rank that stands for many.
class Endpoints {
public:
    explicit Endpoints(std::size_t count);

    const std::vector<Endpoint*>& all() const { return pointers_; }

private:
    std::deque<Endpoint> endpoints_;
    std::vector<Endpoint*> pointers_;
};

} // namespace weft::test
