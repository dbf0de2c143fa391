#include "contestant.h"

#include "cli/failure.h"
#include "cli/text.h"

namespace weft::bench {
namespace {

const Floor& find_floor(const std::string& name)
{
    std::string known;
    for (const Floor& floor : floors()) {
        if (floor.name == name)
            return floor;
        known += ' ' + std::string(floor.name);
    }
    throw Failure(Status::usage, '"' + name + "\" is not a floor; choose from" + known);
}

} // namespace

Contestant::Contestant(std::string_view text) : label(text)
{
    if (text.starts_with("floor:")) {
        floor = &find_floor(label);
        return;
    }

    if (text.starts_with("job:")) {
        const std::size_t equals = text.find('=');
        if (equals == std::string_view::npos || equals + 1 == text.size())
            throw Failure(Status::usage, '"' + label + "\" has no command; give job:NAME=COMMAND");
        label = text.substr(0, equals);
        command = text.substr(equals + 1);
        return;
    }

    const Failure malformed(Status::usage, '"' + label +
                                               "\" is not a contestant; give a provider and any "
                                               "settings, such as weft,FI_WEFT_LINKS=tcp");
    const auto pieces = split(text, ',');
    provider = pieces.front();
    if (provider.empty() || provider.find('=') != std::string::npos)
        throw Failure(malformed);
    for (const std::string_view piece : std::span(pieces).subspan(1)) {
        const std::size_t equals = piece.find('=');
        if (piece.starts_with("threading="))
            threading = static_cast<Threading>(index_of(piece.substr(equals + 1), threading_names));
        else if (equals == std::string_view::npos && !environment.empty())
            environment.back().value += ',' + std::string(piece); // The value is itself a list.
        else if (equals != std::string_view::npos && equals > 0)
            environment.push_back(
                {std::string(piece.substr(0, equals)), std::string(piece.substr(equals + 1))});
        else
            throw Failure(malformed);
    }
}

void Contestant::hide_key()
{
    for (const auto& [name, value] : environment) {
        const std::string setting = ',' + name + '=';
        if (const std::size_t at = label.find(setting + value);
            name == key_setting && at != std::string::npos)
            label = label.substr(0, at) + setting + "..." +
                    label.substr(at + setting.size() + value.size());
    }
}

} // namespace weft::bench
