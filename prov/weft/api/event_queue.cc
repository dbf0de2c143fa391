#include "api/event_queue.h"

namespace weft {
namespace {

const char* describe_error(fid_eq*, int code, const void*, char* buffer, std::size_t size)
{
    const char* text = fi_strerror(code);
    return buffer && copy_text(text, buffer, size) > 0 ? buffer : text;
}

} // namespace

EventQueue::EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context)
    : Object(FI_CLASS_EQ, context), fabric_(fabric), wait_(attributes.wait_obj),
      is_writable_(attributes.flags & FI_WRITE)
{
    // Nothing that weft offers ends in an error event.
    static constinit fi_ops_eq queue_ops{.size = sizeof(fi_ops_eq),
                                         .read = entry<read>,
                                         .readerr = Refusal<-FI_EAGAIN>{},
                                         .write = entry<write>,
                                         .sread = entry<wait_and_read>,
                                         .strerror = entry<describe_error>};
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

ssize_t EventQueue::read(fid_eq* queue, std::uint32_t* kind, void* buffer, std::size_t size,
                         std::uint64_t flags)
{
    return of(queue).take(kind, {static_cast<std::byte*>(buffer), size}, flags);
}

ssize_t EventQueue::wait_and_read(fid_eq* queue, std::uint32_t* kind, void* buffer,
                                  std::size_t size, int timeout, std::uint64_t flags)
{
    EventQueue& self = of(queue);
    if (!self.wait_.allows_waiting())
        return -FI_ENOSYS;
    const Instant deadline = WaitObject::deadline_after(timeout);
    ssize_t result = 0;
    do
        result = read(queue, kind, buffer, size, flags);
    while (result == -FI_EAGAIN && self.wait_.wait(self.goal(), deadline));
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

ssize_t EventQueue::take(std::uint32_t* kind, MutableBytes into, std::uint64_t flags)
{
    if (flags & ~FI_PEEK)
        return -FI_EBADFLAGS;
    const std::lock_guard lock{mutex_};
    if (events_.empty())
        return -FI_EAGAIN;

    const Event& event = events_.front();
    const std::size_t size = event.entry.size();
    if (size > into.size())
        return -FI_ETOOSMALL;
    if (kind)
        *kind = event.kind;
    copy_bytes(into.data(), event.entry.data(), size);
    if (!(flags & FI_PEEK))
        events_.pop_front();
    return static_cast<ssize_t>(size);
}

ssize_t EventQueue::write(fid_eq* queue, std::uint32_t kind, const void* buffer, std::size_t size,
                          std::uint64_t flags)
{
    EventQueue& self = of(queue);
    if (!self.is_writable_ || (!buffer && size > 0))
        return -FI_EINVAL;
    if (flags != 0)
        return -FI_EBADFLAGS;
    const auto* bytes = static_cast<const std::byte*>(buffer);
    const std::lock_guard lock{self.mutex_};
    self.events_.push_back({kind, {bytes, bytes + size}});
    self.wait_.waker()->wake();
    return static_cast<ssize_t>(size);
}

} // namespace weft
