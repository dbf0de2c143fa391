// Under a PMIx launcher: one rank is late for libweftgroup's join, and the others try again.
//
// Usage: pmix_latecomer FOLDER. Rank 1 comes once ranks 0 and 2 have timed out. Rank 0 tries often,
// and rank 2 stays away until rank 1 has timed out too.
#include <weft/group.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

using namespace std::chrono_literals;

namespace {

void await(const std::filesystem::path& file)
{
    while (!exists(file))
        std::this_thread::sleep_for(5ms);
}

void sum_ranks(weft::Group group)
{
    int sum = group.rank() + 1;
    group.allreduce(sum);
    std::printf("sum %d\n", sum);
}

// Only a timeout is a reason to try again.
bool try_to_join(std::chrono::milliseconds timeout)
{
    try {
        sum_ranks(weft::Group::join({.timeout = timeout}));
        return true;
    } catch (const weft::Error& error) {
        if (error.cause() != weft::Cause::timeout)
            throw;
        return false;
    }
}

} // namespace

int main(int argc, char** argv)
try {
    const char* given_rank = std::getenv("PMIX_RANK");
    if (argc != 2 || !given_rank)
        return 2;
    const std::filesystem::path folder = argv[1];
    const std::string rank = given_rank;
    if (rank == "1") {
        await(folder / "0");
        await(folder / "2");
    }
    for (int attempt = 0; attempt < (rank == "0" ? 3 : 1); ++attempt) {
        if (try_to_join(50ms))
            throw std::logic_error{"a group has formed without one of its ranks"};
    }
    std::ofstream{folder / rank} << "has timed out\n";
    if (rank == "2")
        await(folder / "1");

    for (int join = 0; join < 2; ++join) {
        if (!try_to_join(10s))
            throw std::logic_error{"a join has timed out although all ranks have come"};
    }
} catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
