// An endpoint's stream to itself, which is handed straight back. It needs no handshake.
#pragma once

#include "link/link.h"

namespace weft::self {

extern const LinkType link_type;

} // namespace weft::self
