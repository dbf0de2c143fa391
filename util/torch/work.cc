#include "work.h"

#include "interpreter.h"

namespace weft::pytorch {

Work::~Work()
{
    if (!operation_ || operation_->is_collected() || operation_->communicator().is_inherited())
        return;
    try {
        operation_->communicator().completer().adopt(operation_);
    } catch (const std::exception&) { // With no thread, the library's futures wait as they go.
    }
}

std::function<void()> Work::take_end_of_profile()
{
    return std::exchange(recordFunctionEndCallback_, nullptr);
}

bool Work::isCompleted()
{
    if (!operation_->has_ended()) {
        operation_->enforce_timeout();
        return false;
    }
    operation_->collect();
    return true;
}

std::vector<at::Tensor> Work::result()
{
    TORCH_CHECK(isCompleted(), "weft: wait for the work before you ask for its result");
    const TensorLists& lists = operation_->call().results;
    TORCH_CHECK(lists.size() <= 1, "weft: only get_future() can give a result of several lists");
    return lists.empty() ? std::vector<at::Tensor>{} : lists.front();
}

bool Work::wait(std::chrono::milliseconds timeout)
{
    if (!operation_->wait_until(timeout == kNoTimeout ? never : after(timeout)))
        C10_THROW_ERROR(DistBackendError,
                        c10::str("weft: ", operation_->call().name,
                                 ": the wait has timed out after ", timeout.count(),
                                 " ms, and the operation goes on"));
    operation_->complete();
    if (const std::exception_ptr error = operation_->error())
        std::rethrow_exception(error);
    return true;
}

TorchFuture Work::getFuture()
{
    TorchFuture future = operation_->future();
    // A hook that waits for this future in its callback would have to wait for another thread to
    // take over.
    if (Completer::is_calling() && operation_->is_collective()) {
        run_without_gil([this] { operation_->wait_until(never); });
    } else if (!operation_->is_collected()) {
        operation_->communicator().completer().adopt(operation_);
        return future;
    }
    operation_->complete();
    return future;
}

} // namespace weft::pytorch
