// What the back end needs of Python.
#pragma once

namespace weft::pytorch {

// Runs Python's signal handlers if this is the main thread, and throws what they raise.
void check_signals();

} // namespace weft::pytorch
