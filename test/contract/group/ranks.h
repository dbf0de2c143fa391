// Processes that form a group through its tracker, and checks of its errors.
#pragma once

#include "support/job.h"
#include "support/network.h"

#include <weft/group.h>

#include <sys/mman.h>

#include <numeric>

namespace weft::test {

using namespace std::chrono_literals;

std::string free_tracker_address();

// Runs the body in that many processes, and returns once all have ended well.
void on_ranks(int count, const std::function<void(Group& group)>& body,
              const GroupOptions& options = {});

// The body throws an error of this cause, whose text has all the words.
Error throws(Cause cause, std::initializer_list<std::string_view> words,
             const std::function<void()>& body, Where where = {});
bool blames(const Error& error, const std::vector<int>& ranks);

// A group that is still whole sums its ranks.
void check_carries_on(Group& group);

template <class T>
std::vector<T> counting(std::size_t count, T first = {})
{
    std::vector<T> values(count);
    std::iota(values.begin(), values.end(), first);
    return values;
}

// An allgather between the processes of a job, through shared memory.
class Board {
public:
    Board()
        : bytes_{static_cast<std::byte*>(
              mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))}
    {}
    ~Board() { munmap(bytes_, size_); }

    Allgather for_rank(Rank& rank) const
    {
        return [this, &rank](std::span<const std::byte> own, std::span<std::byte> all) {
            std::ranges::copy(own, bytes_ + rank.index * own.size());
            rank.barrier();
            std::copy_n(bytes_, all.size(), all.begin());
        };
    }

private:
    static constexpr std::size_t size_ = 4096;
    std::byte* bytes_;
};

// Adds "shm/name" and "tcp/name".
bool add_group_case(const std::string& name, const std::function<void()>& body);

} // namespace weft::test

#define GROUP_TEST(name)                                                                           \
    static void name();                                                                            \
    [[maybe_unused]] static const bool name##_added = ::weft::test::add_group_case(#name, name);   \
    static void name()
