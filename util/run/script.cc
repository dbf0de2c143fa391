#include "script.h"

#include "cli/text.h"

namespace weft::run {
namespace {

std::string in_double_quotes(const std::string& text, std::string_view special)
{
    std::string quoted = "\"";
    for (const char letter : text) {
        if (letter == '\n')
            quoted += "\\n";
        else if (special.find(letter) != std::string_view::npos)
            quoted += {'\\', letter};
        else
            quoted += letter;
    }
    return quoted + '"';
}

} // namespace

std::string assignment(Syntax syntax, const std::string& name, const std::string& value)
{
    if (syntax == Syntax::tcl)
        return "setenv " + name + ' ' + in_double_quotes(value, "\"\\$[]{}");
    if (syntax == Syntax::lua)
        return "setenv(\"" + name + "\", " + in_double_quotes(value, "\"\\") + ')';
    return "export " + name + '=' + shell_word(value);
}

} // namespace weft::run
