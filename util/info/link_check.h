// Tries each link between two hosts. They talk over a plain socket, which works when weft does not.
#pragma once

#include "cli/socket.h"
#include "plugin.h"

namespace weft::info {

// Throws unless the other end is weft_info too.
Socket greeted(Socket partner, Duration timeout);

// Both sides get the same findings.
Section check_links(const Plugin& plugin, const Socket& partner, Duration timeout);

} // namespace weft::info
