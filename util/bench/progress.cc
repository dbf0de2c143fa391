#include "progress.h"

#include "cli/terminal.h"
#include "cli/text.h"

#include <unistd.h>

#include <iostream>
#include <utility>

namespace weft::bench {

void Progress::advance(const std::string& subject)
{
    constexpr std::uint64_t width = 20;
    ++done_;
    const Clock::time_point now = Clock::now();
    if (now < next_drawing_ || !is_terminal(STDERR_FILENO))
        return;
    next_drawing_ = now + std::chrono::milliseconds(200);
    is_drawn_ = true;

    const std::uint64_t filled = width * done_ / turns_;
    const auto left =
        (now - start_) / static_cast<double>(done_) * static_cast<double>(turns_ - done_);
    std::cerr << "\r[" + std::string(filled, '#') + std::string(width - filled, '.') + "] " +
                     std::to_string(100 * done_ / turns_) + "%, " +
                     std::to_string(std::chrono::ceil<std::chrono::seconds>(left).count()) +
                     " s left: " + printable(subject).substr(0, 36) + "\33[K";
}

void Progress::clear()
{
    if (std::exchange(is_drawn_, false))
        std::cerr << "\r\33[K";
}

} // namespace weft::bench
