#include "screen.h"

#include "cli/failure.h"
#include "cli/text.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <iostream>

namespace weft::stat {
namespace {

winsize window_size()
{
    winsize window{};
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_row < 2 || window.ws_col == 0)
        return {24, 80, 0, 0};
    return window;
}

int catch_endings()
{
    sigset_t endings;
    sigemptyset(&endings);
    for (const int ending : {SIGINT, SIGTERM, SIGHUP, SIGQUIT})
        sigaddset(&endings, ending);
    sigprocmask(SIG_BLOCK, &endings, nullptr);
    return check_system(signalfd(-1, &endings, SFD_CLOEXEC), "wait for signals");
}

} // namespace

Screen::Screen() : signals_(catch_endings())
{
    termios mode{};
    if (tcgetpgrp(STDIN_FILENO) != getpgrp() || tcgetattr(STDIN_FILENO, &mode) != 0)
        return;
    keyboard_ = mode;
    mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

Screen::~Screen()
{
    if (keyboard_)
        tcsetattr(STDIN_FILENO, TCSANOW, &*keyboard_);
    close(signals_);
}

std::size_t Screen::width()
{
    return window_size().ws_col;
}

void Screen::draw(const std::string& text)
{
    const std::size_t height = window_size().ws_row;
    std::string picture = "\33[H\33[?7l"; // Long lines are cut.
    const std::vector<std::string_view> lines = split(text, '\n');
    for (std::size_t row = 0; row + 1 < std::min(lines.size(), height); ++row)
        picture.append("\33[2K").append(lines[row]) += '\n';
    picture += "\33[J";
    if (lines.size() > height)
        picture +=
            "and " + std::to_string(lines.size() - height) + " more lines; see --peers and --once";
    std::cout << picture << "\33[?7h" << std::flush;
}

bool Screen::await(Duration time) const
{
    std::array<pollfd, 2> sources{
        {{signals_, POLLIN, 0}, {keyboard_ ? STDIN_FILENO : -1, POLLIN, 0}}};
    for (const auto end = Clock::now() + time; Clock::now() < end;) {
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now()).count();
        if (poll(sources.data(), sources.size(),
                 static_cast<int>(std::clamp<long>(left, 0, 1000))) <= 0)
            continue;
        char key = 0;
        if (sources[0].revents != 0 || read(STDIN_FILENO, &key, 1) != 1 || key == 'q')
            return false;
    }
    return true;
}

} // namespace weft::stat
