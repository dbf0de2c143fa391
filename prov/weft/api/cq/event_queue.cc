#include "api/cq/event_queue.h"

#include "wire/handshake.h"

namespace weft {

EventQueue::EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context)
    : Object(FI_CLASS_EQ, context), fabric_(fabric), wait_(attributes.wait_obj),
      is_writable_(attributes.flags & FI_WRITE)
{
    static constinit fi_ops_eq queue_ops{.size = sizeof(fi_ops_eq),
                                         .read = method<&EventQueue::read>,
                                         .readerr = entry<read_error>,
                                         .write = method<&EventQueue::write>,
                                         .sread = method<&EventQueue::wait_and_read>,
                                         .strerror = method<&EventQueue::describe_error>};
    ops = &queue_ops;
}

int EventQueue::open(fid_fabric* fabric, fi_eq_attr* attributes, fid_eq** queue, void* context)
{
    if (!attributes || !queue)
        return -FI_EINVAL;
    if (attributes->flags & ~(FI_WRITE | FI_AFFINITY))
        return -FI_EBADFLAGS;
    *queue = new EventQueue{Fabric::of(fabric), *attributes, context};
    return 0;
}

ssize_t EventQueue::wait_and_read(std::uint32_t* kind, void* buffer, std::size_t size, int timeout,
                                  std::uint64_t flags)
{
    if (!wait_.allows_waiting())
        return -FI_ENOSYS;
    InterruptibleWait wait{timeout};
    ssize_t result = 0;
    do
        result = read(kind, buffer, size, flags);
    while (result == -FI_EAGAIN && wait_.wait(goal(), wait));
    return result;
}

WaitObject::Goal EventQueue::goal()
{
    const auto poll = [this] {
        const std::lock_guard lock{mutex_};
        return events_.empty() ? WaitObject::Progress::none : WaitObject::Progress::enough;
    };
    return {poll, [] { return false; }};
}

ssize_t EventQueue::read(std::uint32_t* kind, void* buffer, std::size_t room, std::uint64_t flags)
{
    if (flags & ~FI_PEEK)
        return -FI_EBADFLAGS;
    const std::lock_guard lock{mutex_};
    if (events_.empty())
        return -FI_EAGAIN;

    const Event& event = events_.front();
    if (event.error != 0)
        return -FI_EAVAIL;
    const std::size_t size = std::min(event.entry.size(), room);
    if (size < event.least_size)
        return -FI_ETOOSMALL;
    if (kind)
        *kind = event.kind;
    copy_bytes(buffer, event.entry.data(), size);
    if (!(flags & FI_PEEK))
        events_.pop_front();
    return static_cast<ssize_t>(size);
}

ssize_t EventQueue::write(std::uint32_t kind, const void* buffer, std::size_t size,
                          std::uint64_t flags)
{
    if (!is_writable_ || (!buffer && size > 0))
        return -FI_EINVAL;
    if (flags != 0)
        return -FI_EBADFLAGS;
    const auto* bytes = static_cast<const std::byte*>(buffer);
    push({kind, {bytes, bytes + size}, size});
    return static_cast<ssize_t>(size);
}

ssize_t EventQueue::read_error(fid_eq* queue, fi_eq_err_entry* error, std::uint64_t flags)
{
    fi_weft_error unused;
    return read_error_details(queue, error, &unused, flags);
}

ssize_t EventQueue::read_error_details(fid_eq* queue, fi_eq_err_entry* error,
                                       fi_weft_error* details, std::uint64_t flags)
{
    if (!error || !details)
        return -FI_EINVAL;
    if (flags & ~FI_PEEK)
        return -FI_EBADFLAGS;
    EventQueue& self = checked_cast(queue, "event queue");
    const std::lock_guard lock{self.mutex_};
    if (self.events_.empty() || self.events_.front().error == 0)
        return -FI_EAGAIN;
    // Before libfabric 1.5 the caller could not give a buffer. One that passes the same struct
    // again hands back the buffer that it was lent.
    const bool has_buffer = self.fabric_->api_version >= FI_VERSION(1, 5) && error->err_data &&
                            error->err_data_size > 0 &&
                            error->err_data != self.last_error_.entry.data();
    self.last_error_.entry.reserve(PrivateData::longest); // so that it never moves
    Event& event = self.last_error_ = self.events_.front();
    if (!(flags & FI_PEEK))
        self.events_.pop_front();

    *details = event.details.publish(event.error, event.text);
    error->fid = event.about.fid;
    error->context = event.about.context;
    error->data = event.about.data;
    error->err = error->prov_errno = event.error;
    if (has_buffer) {
        error->err_data_size = std::min(error->err_data_size, event.entry.size());
        copy_bytes(error->err_data, event.entry.data(), error->err_data_size);
    } else {
        error->err_data = event.entry.empty() ? nullptr : event.entry.data();
        error->err_data_size = event.entry.size();
    }
    return sizeof *error;
}

// The data of an error is the peer's, so the cause has to be kept here.
const char* EventQueue::describe_error(int code, const void*, char* buffer, std::size_t size)
{
    const std::lock_guard lock{mutex_};
    const Event& last = last_error_;
    const char* text = code != 0 && code == last.error ? last.text.c_str() : fi_strerror(code);
    return buffer && copy_text(text, buffer, size) > 0 ? buffer : text;
}

// ---- Weft's own events

void EventQueue::push(Event event)
{
    const std::lock_guard lock{mutex_};
    events_.push_back(std::move(event));
    wait_.waker()->wake();
}

void EventQueue::post(std::uint32_t kind, const fi_eq_entry& entry)
{
    const Bytes bytes = bytes_of(entry);
    push({kind, {bytes.begin(), bytes.end()}, sizeof entry, entry});
}

void EventQueue::post_connection(std::uint32_t kind, fid_t endpoint, Bytes data, fi_info* info,
                                 std::function<void()> on_dropped)
{
    constexpr std::size_t start = sizeof(fi_eq_cm_entry);
    std::vector<std::byte> entry(start + data.size());
    new (entry.data()) fi_eq_cm_entry{endpoint, info};
    std::copy(data.begin(), data.end(), entry.begin() + start);
    push({.kind = kind,
          .entry = std::move(entry),
          .least_size = start,
          .about = {endpoint, nullptr, 0},
          .on_dropped = std::move(on_dropped)});
}

void EventQueue::fail(const fi_eq_entry& entry, int code, std::string text, Bytes data,
                      ErrorDetails details)
{
    push({.entry = {data.begin(), data.end()},
          .about = entry,
          .error = code,
          .text = std::move(text),
          .details = std::move(details)});
}

void EventQueue::forget(fid_t endpoint)
{
    const std::lock_guard lock{mutex_};
    std::erase_if(events_, [&](const Event& event) {
        if (event.about.fid == endpoint && event.on_dropped)
            event.on_dropped();
        return event.about.fid == endpoint;
    });
}

} // namespace weft
