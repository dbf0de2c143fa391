// Finds the ranks that hold up a collective which has timed out, and fails the group in their name.
#pragma once

#include "communicator.h"

namespace weft::runtime {

// Every call needs the progress engine's lock.
class RollCall {
public:
    explicit RollCall(Communicator& comm) : comm_{comm} {}

    // Collectives are numbered from 0. It comes to nothing if that one ends meanwhile.
    DetachedTask hold(std::uint64_t collective, std::chrono::milliseconds timeout);

    void on_question(int from);
    void on_answer(int from, std::string_view body);

private:
    Task ask_all();
    DetachedTask tell(int to, bool is_question);
    Error verdict(std::uint64_t collective, std::chrono::milliseconds timeout) const;

    Communicator& comm_;
    bool is_held_ = false;
    Instant others_verdict_{}; // by when another rank's roll call will have ended

    std::vector<std::optional<std::uint64_t>> started_; // collectives, by each that has answered
    std::size_t unanswered_ = 0;
    Timer* last_answer_ = nullptr;
};

} // namespace weft::runtime
