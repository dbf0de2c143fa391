#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "api/fabric.h"
#include "base/bytes.h"
#include "engine/error_details.h"
#include "worker/wait_object.h"

namespace weft {

// Safe for any thread, whatever the threading model.
class EventQueue : public Object<EventQueue, fid_eq> {
public:
    static int open(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** queue, void* context);

    int control(int command, void* argument) const { return wait_.control(command, argument); }
    int try_wait() { return wait_.try_wait(goal()); }
    // The extension's eq_readerr.
    static ssize_t read_error_details(fid_eq* queue, fi_eq_err_entry* error, fi_weft_error* details,
                                      std::uint64_t flags);

    // For an object that takes one queue. Returns 0 or a negative FI_E* value.
    static int bind_once(struct fid& other, std::optional<Use<EventQueue>>& binding)
    {
        if (!is_one(&other) || binding)
            return -FI_EINVAL;
        binding.emplace(of(&other));
        return 0;
    }

    // These three may be called under any lock.
    void post(std::uint32_t kind, const fi_eq_entry& entry);
    // `on_dropped` is called if the application will never read the event.
    void post_connection(std::uint32_t kind, fid_t endpoint, Bytes data = {},
                         fi_info* info = nullptr, std::function<void()> on_dropped = {});
    void fail(const fi_eq_entry& entry, int code, std::string text, Bytes data = {},
              ErrorDetails details = {});
    // Drops the unread events of an endpoint that is closing.
    void forget(fid_t endpoint);

private:
    struct Event {
        std::uint32_t kind = 0;
        std::vector<std::byte> entry{}; // or an error's data
        std::size_t least_size = 0;     // that a reader must take of it
        fi_eq_entry about{};
        int error = 0;
        std::string text{};
        ErrorDetails details{};
        std::function<void()> on_dropped{};
    };

    EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context);

    ssize_t read(std::uint32_t* kind, void* buffer, std::size_t room, std::uint64_t flags);
    ssize_t wait_and_read(std::uint32_t* kind, void* buffer, std::size_t size, int timeout,
                          std::uint64_t flags);
    ssize_t write(std::uint32_t kind, const void* buffer, std::size_t size, std::uint64_t flags);
    static ssize_t read_error(fid_eq* queue, fi_eq_err_entry* error, std::uint64_t flags);
    const char* describe_error(int code, const void* data, char* buffer, std::size_t size);

    void push(Event event);
    WaitObject::Goal goal();

    Use<Fabric> fabric_;
    WaitObject wait_;
    bool is_writable_;
    std::mutex mutex_;
    std::deque<Event> events_;
    Event last_error_; // whose data and text are lent to the application until it reads the next
};

} // namespace weft
