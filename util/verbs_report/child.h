// The programs that this one runs, and the signals that end them all.
#pragma once

#include "cli/socket.h"

#include <optional>
#include <vector>

namespace weft::verbs_report {

using Words = std::vector<std::string>;

// After this, a signal to end makes check_signals() throw, so that destructors end the children.
void catch_signals();
void check_signals();

// Every wait looks up this often. More would take time from the benchmark's cores.
inline constexpr Duration glance = std::chrono::milliseconds(50);

class Child {
public:
    // Keeps its output, and puts it in a process group of its own, which ends with this object.
    // `settings` are NAME=VALUE.
    Child(const Words& command, const Words& settings);
    // A launcher, which talks through `socket`. It keeps the terminal, to ask for a password.
    Child(const Words& command, const Socket& socket);
    Child(const Child&) = delete;
    Child& operator=(const Child&) = delete;
    ~Child();

    // As a shell gives it. Empty while the child runs.
    [[nodiscard]] std::optional<int> status() const;
    [[nodiscard]] std::string output() const;
    [[nodiscard]] std::string log() const;

private:
    [[nodiscard]] bool ends_within(Duration time) const;

    int output_ = -1;
    int log_ = -1;
    pid_t pid_ = 0;
    bool is_launcher_ = false;
};

} // namespace weft::verbs_report
