// Finds the paths over which this host could spread its traffic to the other.
#pragma once

#include "cli/socket.h"
#include "plugin.h"

namespace weft::info {

// For when the tcp link works. Each side gets the findings for its own direction.
Section check_paths(const Plugin& plugin, const Socket& partner, Duration timeout);

} // namespace weft::info
