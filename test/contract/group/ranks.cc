#include "ranks.h"

namespace weft::test {

std::string free_tracker_address()
{
    return "127.0.0.1:" + free_port();
}

void on_ranks(int count, const std::function<void(Group& group)>& body, const GroupOptions& options)
{
    const std::string tracker = free_tracker_address();
    Job{static_cast<std::size_t>(count),
        [&](Rank& rank) {
            Group group = Group::join(tracker, static_cast<int>(rank.index), count, options);
            body(group);
        }}
        .join();
}

Error throws(Cause cause, std::initializer_list<std::string_view> words,
             const std::function<void()>& body, Where where)
{
    try {
        body();
    } catch (const Error& error) {
        const Note note{"error", error.what()};
        if (error.cause() != cause)
            fail("the error has the cause " + std::to_string(static_cast<int>(error.cause())),
                 where);
        for (const std::string_view word : words)
            detail::check_contains(error.what(), word, where);
        return error;
    }
    fail("nothing was thrown", where);
}

bool blames(const Error& error, const std::vector<int>& ranks)
{
    return std::ranges::equal(error.ranks(), ranks);
}

void check_carries_on(Group& group)
{
    int sum = group.rank() + 1;
    group.allreduce(sum);
    CHECK_EQ(sum, group.size() * (group.size() + 1) / 2);
}

bool add_group_case(const std::string& name, const std::function<void()>& body)
{
    for (const std::string link : {"shm", "tcp"}) {
        add_case((link + "/").append(name),
                 [=] {
                     const Setting links{"FI_WEFT_LINKS", link == "shm" ? nullptr : "tcp"};
                     body();
                 },
                 20);
    }
    return true;
}

} // namespace weft::test
