#include "job.h"

#include "wire/name.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <algorithm>

namespace weft::test {

struct JobBoard {
    using FixedName = std::array<std::uint8_t, sizeof(weft::Name)>;

    std::atomic<std::size_t> arrivals;
    std::array<std::size_t, 64> endpoints_of_rank;
    std::array<FixedName, 512> names;
};

namespace {

std::shared_ptr<JobBoard> map_board()
{
    void* memory =
        mmap(nullptr, sizeof(JobBoard), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK_NE(memory, MAP_FAILED);
    return {new (memory) JobBoard{}, [](JobBoard* board) { munmap(board, sizeof *board); }};
}

void allow_many_descriptors()
{
    rlimit limit{};
    CHECK_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

} // namespace

// The case's own time limit ends a barrier that hangs.
void Rank::barrier()
{
    ++board_.arrivals;
    for (++barriers_; board_.arrivals < barriers_ * count; sleep_ms(1))
        poll_attached();
}

fi_addr_t Rank::introduce(const std::vector<Endpoint*>& endpoints)
{
    board_.endpoints_of_rank.at(index) = endpoints.size();
    barrier();
    std::size_t first = 0;
    std::size_t total = 0;
    for (std::size_t rank = 0; rank < count; ++rank) {
        if (rank == index)
            first = total;
        total += board_.endpoints_of_rank[rank];
    }
    for (std::size_t i = 0; i < endpoints.size(); ++i)
        std::ranges::copy(endpoints[i]->name(), board_.names.at(first + i).begin());
    barrier();
    for (const Endpoint* endpoint : endpoints)
        CHECK_EQ(fi_av_insert(endpoint->av(), board_.names.data(), total, nullptr, 0, nullptr),
                 total);
    return first;
}

Job::Job(std::size_t ranks, const std::function<void(Rank&)>& body) : board_{map_board()}
{
    for (std::size_t index = 0; index < ranks; ++index) {
        ranks_.emplace_back([&](const Channel& launcher) {
            const Note note{"rank", index};
            Rank rank{*board_, index, ranks, launcher};
            body(rank);
        });
    }
}

void Job::join(Where where)
{
    for (std::size_t running = ranks_.size(); running > 0; sleep_ms(2)) {
        for (Process& rank : ranks_) {
            if (rank.pid() != 0 && rank.has_ended()) {
                rank.join(where);
                --running;
            }
        }
    }
}

Endpoints::Endpoints(std::size_t count)
{
    allow_many_descriptors();
    const auto domain = std::make_shared<const Domain>();
    for (std::size_t i = 0; i < count; ++i)
        pointers_.push_back(&endpoints_.emplace_back(domain));
}

} // namespace weft::test
