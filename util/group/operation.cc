#include "operation.h"

#include <weft/group/error.h>
#include <weft/group/future.h>

namespace weft {

using Urgency = runtime::Operation::Urgency;

void runtime::Operation::finish(std::exception_ptr error)
{
    error_ = std::move(error);
    progress_->remove_unfinished();
    is_finished_.store(true, std::memory_order_release);
    if (at_end_) {
        progress_->remove_urgent();
        std::exchange(at_end_, nullptr)();
    }
}

bool runtime::Operation::wait_until(Instant deadline, Urgency urgency)
{
    if (is_finished())
        return true;
    ProgressEngine::Lock lock = progress_->lock();
    if (urgency == Urgency::abandoning && !is_finished())
        cancel();
    if (urgency != Urgency::polling && !is_finished())
        flush();
    return progress_->wait_until(
        lock, [this] { return is_finished(); }, deadline);
}

void runtime::Operation::call_at_end(std::function<void()> callback)
{
    const ProgressEngine::Lock lock = progress_->lock();
    if (!callback || at_end_)
        throw Error(Cause::invalid, "an operation takes one callback, which must not be empty");
    if (is_finished())
        return callback();
    at_end_ = std::move(callback);
    progress_->add_urgent();
}

void runtime::Operation::time_out(std::chrono::milliseconds timeout)
{
    const ProgressEngine::Lock lock = progress_->lock();
    if (!is_finished())
        on_timeout(timeout);
}

namespace {

runtime::Operation& checked(const std::shared_ptr<runtime::Operation>& operation)
{
    if (!operation)
        throw Error(Cause::invalid, "the future is empty, or its result has been taken");
    return *operation;
}

} // namespace

detail::Request& detail::Request::operator=(Request&& other) noexcept
{
    const Request old{std::exchange(operation_, std::move(other.operation_))};
    return *this;
}

detail::Request::~Request()
{
    if (operation_ && !operation_->is_inherited())
        operation_->wait_until(runtime::never, Urgency::abandoning);
}

bool detail::Request::wait_for(std::chrono::milliseconds patience) const
{
    return checked(operation_)
        .wait_until(runtime::after(patience),
                    patience.count() > 0 ? Urgency::blocking : Urgency::polling);
}

void detail::Request::on_end(std::function<void()> callback) const
{
    checked(operation_).call_at_end(std::move(callback));
}

void detail::Request::time_out(std::chrono::milliseconds timeout) const
{
    checked(operation_).time_out(timeout);
}

void detail::Request::finish()
{
    checked(operation_).wait_until(runtime::never, Urgency::blocking);
    if (const auto operation = std::move(operation_); operation->error())
        std::rethrow_exception(operation->error());
}

} // namespace weft
