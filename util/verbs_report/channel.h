// How the two sides talk: through the launcher's standard input and output, or through a socket.
//
// A message is one marked line of words, so that whatever a login script prints does no harm.
// Every wait throws a Failure once the other side has gone or a signal has come.
#pragma once

#include "child.h"

namespace weft::verbs_report {

// What a side allows the other beyond the time that its work may take.
inline constexpr Duration slack = std::chrono::seconds(20);

class Channel {
public:
    Channel(int input, int output) : input_(input), output_(output) {}

    // The partner speaks first.
    void greet() const;
    void expect_greeting(Duration timeout);

    void send(const Words& message) const;
    Words receive(Duration timeout);
    Words receive(Duration timeout, std::size_t word_count);

    // For a wait on something else.
    void pause() const;

private:
    void read_more(Deadline deadline);

    int input_;
    int output_;
    std::string unread_;
};

} // namespace weft::verbs_report
