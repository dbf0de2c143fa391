// A thread of weft's own. It takes no signals, and is joined before the plugin is unloaded.
#pragma once

#include <unistd.h>

#include <functional>
#include <thread>

#include "base/list.h"
#include "base/non_movable.h"

namespace weft {

class BackgroundThread : public ListHook<>, NonMovable {
public:
    using Turn = std::function<void(const std::stop_token& stop)>;

    // Calls `turn` again and again. `wake` must make a turn that sleeps return.
    BackgroundThread(const char* name, Turn turn, std::function<void()> wake);
    ~BackgroundThread();

    // For unloading the plugin while objects are open, as at exit.
    static void stop_all();

private:
    void stop();
    void run(const char* name, const Turn& turn) const noexcept;

    std::function<void()> wake_;
    std::stop_source stop_;
    pid_t process_ = getpid();
    std::thread thread_;
};

} // namespace weft
