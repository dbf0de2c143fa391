// What ranks tell each other unasked: text to print, roll calls, and the failure of the group.
#pragma once

#include "communicator.h"

namespace weft::runtime {

// Every call needs the progress engine's lock.
class ControlChannel {
public:
    enum class Kind : std::uint32_t { probe, print, failure, question, answer };

    explicit ControlChannel(Communicator& comm);
    // Acts on the messages that have been received, and takes no more.
    void stop(ProgressEngine::Lock& lock);

    void post(FabricOp& op, int to, Kind kind, std::string_view body, std::uint64_t flags = 0);
    Task print(std::string text);
    void spread(const Error& failure);

private:
    DetachedTask listen();
    DetachedTask watch(int rank);
    void on_failure(std::string_view body);
    DetachedTask pass_on(std::string body, int distance);

    Communicator& comm_;
    FabricOp* listening_ = nullptr;
    bool is_stopping_ = false;
};

// Gives the sink a text, or else writes each of its lines to stderr behind the rank.
void print_to(const GroupOptions& options, int rank, std::string_view text) noexcept;

} // namespace weft::runtime
