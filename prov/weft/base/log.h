// Logging through libfabric, so that FI_LOG_LEVEL and FI_LOG_PROV apply.
#pragma once

#include <string_view>

struct fi_provider;

namespace weft::log {

struct Location {
    const char* function;
    int line;

    static Location here(const char* function = __builtin_FUNCTION(), int line = __builtin_LINE())
    {
        return {function, line};
    }
};

void attach(const fi_provider& provider);

void info(std::string_view text, Location location = Location::here()) noexcept;
void warn(std::string_view text, Location location = Location::here()) noexcept;

// A warning that the user must see. libfabric shows none unless FI_LOG_LEVEL is set, so this one
// then goes to stderr. An immediate repeat is left out.
void notice(std::string_view text, Location location = Location::here()) noexcept;

} // namespace weft::log
