// Layouts as the fabric takes them.
#pragma once

#include "endpoint.h"

#include <weft/group/buffers.h>

namespace weft::runtime {

// Null for a contiguous buffer. It lasts as long as the buffer's layout.
const fid_weft_layout* layout_for(const detail::Buffer& buffer, const fi_weft_ops& weft);

// Throws if it is null, or too large to count its bytes.
void check_buffer(const detail::Buffer& buffer);

} // namespace weft::runtime
