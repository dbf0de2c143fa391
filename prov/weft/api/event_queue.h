#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "api/fabric.h"
#include "api/wait_object.h"
#include "base/bytes.h"

namespace weft {

// Safe for any thread, whatever the threading model.
class EventQueue : public Object<EventQueue, fid_eq> {
public:
    static int open(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** queue, void* context);

    int control(int command, void* argument) const { return wait_.control(command, argument); }
    int try_wait() { return wait_.try_wait(goal()); }

private:
    struct Event {
        std::uint32_t kind;
        std::vector<std::byte> entry;
    };

    EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context);

    static ssize_t read(fid_eq* queue, std::uint32_t* kind, void* buffer, std::size_t size,
                        std::uint64_t flags);
    static ssize_t wait_and_read(fid_eq* queue, std::uint32_t* kind, void* buffer, std::size_t size,
                                 int timeout, std::uint64_t flags);
    static ssize_t write(fid_eq* queue, std::uint32_t kind, const void* buffer, std::size_t size,
                         std::uint64_t flags);
    ssize_t take(std::uint32_t* kind, MutableBytes into, std::uint64_t flags);
    WaitObject::Goal goal();

    Use<Fabric> fabric_;
    WaitObject wait_;
    bool is_writable_;
    std::mutex mutex_;
    std::deque<Event> events_;
};

} // namespace weft
