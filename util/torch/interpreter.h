// What the back end needs of Python.
#pragma once

#include <functional>

namespace weft::pytorch {

// Runs Python's signal handlers if this is the main thread, and throws what they raise.
void check_signals();

// For a wait in a call that PyTorch may make with the GIL.
void run_without_gil(const std::function<void()>& wait);

} // namespace weft::pytorch
