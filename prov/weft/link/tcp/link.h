// The TCP link, which carries the streams on the socket of the handshake.
#pragma once

#include "link/link.h"

namespace weft::tcp {

extern const LinkType link_type;

} // namespace weft::tcp
