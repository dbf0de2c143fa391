// Tries each link between two hosts.
#pragma once

#include "cli/socket.h"
#include "plugin.h"

namespace weft::info {

// Throws unless the other end is weft_info too.
Socket greeted(Socket partner, Duration timeout);

// Both sides get the same findings.
Section check_links(const Plugin& plugin, const Socket& partner, Duration timeout);

} // namespace weft::info
