// A terminal that is drawn over again and again.
#pragma once

#include "cli/units.h"

#include <termios.h>

#include <optional>
#include <string>

namespace weft::stat {

// While it lives, keys are not echoed, and signals that would end the program wait for await().
class Screen {
public:
    Screen();
    Screen(const Screen&) = delete;
    ~Screen();

    [[nodiscard]] static std::size_t width();
    static void draw(const std::string& text);
    // Returns false as soon as q is pressed, or such a signal comes.
    [[nodiscard]] bool await(Duration time) const;

private:
    int signals_;
    std::optional<termios> keyboard_; // as it was, if it is ours to read
};

} // namespace weft::stat
