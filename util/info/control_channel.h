// The plain socket on which two hosts' weft_info talk, which works when weft does not.
#pragma once

#include "cli/socket.h"

namespace weft::info {

// Each side sends one line, and then receives the other's.
class ControlChannel {
public:
    ControlChannel(const Socket& partner, Duration timeout) : partner_(partner), timeout_(timeout)
    {}

    [[nodiscard]] std::string exchange(std::string_view own) const
    try {
        const Deadline deadline = Clock::now() + timeout_;
        own = own.substr(0, longest_line);
        auto size = static_cast<std::uint32_t>(own.size());
        const std::span<char> size_bytes{reinterpret_cast<char*>(&size), sizeof size};
        partner_.write_all(size_bytes, deadline);
        partner_.write_all(own, deadline);
        partner_.read_all(size_bytes, deadline);
        if (size > longest_line)
            throw Failure("it is not weft_info");
        std::string heard(size, '\0');
        partner_.read_all(heard, deadline);
        return heard;
    } catch (const Failure& failure) {
        throw failure.about("the other side");
    }

private:
    static constexpr std::size_t longest_line = 4096;

    const Socket& partner_;
    Duration timeout_;
};

} // namespace weft::info
