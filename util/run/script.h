// Writes settings for a shell or a module file.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace weft::run {

enum class Syntax : std::uint8_t { sh, tcl, lua };
inline constexpr std::array<std::string_view, 3> syntax_names{"sh", "tcl", "lua"};

// One line, without its end.
std::string assignment(Syntax syntax, const std::string& name, const std::string& value);

} // namespace weft::run
