#include "operation.h"

#include <weft/group/error.h>
#include <weft/group/future.h>

namespace weft {

using Interest = runtime::Operation::Interest;

bool runtime::Operation::wait_until(Instant deadline, Interest interest)
{
    const auto is_finished = [this] { return is_finished_.load(std::memory_order_acquire); };
    if (is_finished())
        return true;
    Reactor::Lock lock = reactor_->lock();
    if (interest == Interest::none && !is_finished())
        call_off();
    if (interest != Interest::passing && !is_finished())
        hurry();
    return reactor_->wait_until(lock, is_finished, deadline);
}

namespace {

runtime::Operation& insist_on(const std::shared_ptr<runtime::Operation>& operation)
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
        operation_->wait_until(runtime::never, Interest::none);
}

bool detail::Request::wait_for(std::chrono::milliseconds patience) const
{
    return insist_on(operation_)
        .wait_until(runtime::after(patience),
                    patience.count() > 0 ? Interest::urgent : Interest::passing);
}

void detail::Request::finish()
{
    insist_on(operation_).wait_until(runtime::never, Interest::urgent);
    if (const auto operation = std::move(operation_); operation->error())
        std::rethrow_exception(operation->error());
}

} // namespace weft
