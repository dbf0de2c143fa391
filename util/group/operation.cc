#include "operation.h"

#include <weft/group/error.h>
#include <weft/group/future.h>

namespace weft {

using Urgency = runtime::Operation::Urgency;

bool runtime::Operation::wait_until(Instant deadline, Urgency urgency)
{
    const auto is_finished = [this] { return is_finished_.load(std::memory_order_acquire); };
    if (is_finished())
        return true;
    ProgressEngine::Lock lock = progress_->lock();
    if (urgency == Urgency::abandoning && !is_finished())
        cancel();
    if (urgency != Urgency::polling && !is_finished())
        flush();
    return progress_->wait_until(lock, is_finished, deadline);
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

void detail::Request::finish()
{
    checked(operation_).wait_until(runtime::never, Urgency::blocking);
    if (const auto operation = std::move(operation_); operation->error())
        std::rethrow_exception(operation->error());
}

} // namespace weft
