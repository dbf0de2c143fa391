// What ranks tell each other unasked: text to print, and the failure of the group.
#pragma once

#include "member.h"

namespace weft::runtime {

// Every call needs the reactor's lock.
class Notices {
public:
    enum class Kind : std::uint32_t { probe, print, failure };

    explicit Notices(Member& member);
    // Acts on those that have been received, and takes no more.
    void stop(Reactor::Lock& lock);

    void post(Transfer& transfer, int to, Kind kind, std::string_view body,
              std::uint64_t flags = 0);
    Task print(std::string text);
    void spread(const Error& failure);

private:
    Job listen();
    Job watch(int rank);
    void on_failure(std::string_view body);
    Job pass_on(std::string body, int distance);

    Member& member_;
    Transfer* listening_ = nullptr;
    bool is_stopping_ = false;
};

// Gives the sink a text, or else writes each of its lines to stderr behind the rank.
void print_to(const GroupOptions& options, int rank, std::string_view text) noexcept;

} // namespace weft::runtime
