// This process's rank and host name, which weft_stat shows here and at its peers.
#pragma once

#include <weft/page.h>

namespace weft {

// It reads the environment, so it is for the application's threads.
page::Label label_of_this_process();

} // namespace weft
