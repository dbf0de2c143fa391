#include "operation.h"

#include "interpreter.h"

namespace weft::pytorch {

namespace {

using namespace std::chrono_literals;

// Enough for a roll call. What has not ended by then is held up by a rank that is stopped.
constexpr auto time_to_fail = 3s;

} // namespace

Operation::Operation(std::shared_ptr<Communicator> communicator, Call call, Transfer transfer)
    : communicator_{std::move(communicator)}, call_{std::move(call)},
      deadline_{is_collective() ? after(call_.timeout) : never}, transfer_{std::move(transfer)}
{}

// ---- Waiting

bool Operation::wait_for(std::chrono::milliseconds patience) const
{
    const std::shared_lock lock{mutex_};
    return transfer_.futures.empty() || transfer_.futures.back().wait_for(patience);
}

bool Operation::wait_until(Instant limit)
{
    Instant deadline = deadline_;
    if (deadline == never && limit == never)
        deadline = after(call_.timeout);
    for (;;) {
        const Instant next = std::min(limit, timed_out_at_.load() == never ? deadline : never);
        const auto left = std::chrono::ceil<std::chrono::milliseconds>(next - Clock::now());
        if (wait_for(std::clamp(left, 0ms, check_interval)))
            return true;
        enforce(deadline);
        if (Clock::now() >= limit)
            return false;
        try {
            check_signals();
        } catch (...) {
            communicator_->note_interruption(shared_from_this());
            throw;
        }
    }
}

void Operation::enforce(Instant deadline)
{
    const Instant now = Clock::now();
    if (now < deadline)
        return;
    Instant since = never;
    if (timed_out_at_.compare_exchange_strong(since, now)) {
        const std::shared_lock lock{mutex_};
        if (!transfer_.futures.empty())
            transfer_.futures.back().time_out(call_.timeout);
    } else if (now >= since + time_to_fail && !has_ended()) {
        communicator_->group().close();
    }
}

void Operation::on_end(std::function<void()> callback) const
{
    const std::shared_lock lock{mutex_};
    if (transfer_.futures.empty())
        callback();
    else
        transfer_.futures.back().on_end(std::move(callback));
}

// ---- Results

void Operation::take_results()
{
    std::unique_lock lock{mutex_};
    std::vector<Future<>> futures = std::move(transfer_.futures);
    lock.unlock();
    try {
        for (Future<>& future : futures)
            future.get();
        transfer_.finish();
    } catch (const Error& error) {
        communicator_->raise(call_.name, error);
    }
}

void Operation::collect()
{
    // A program may take a barrier for the end of earlier collectives, and not wait for those.
    if (call_.type == c10d::OpType::BARRIER)
        communicator_->completer().finish_staging();
    std::call_once(collecting_, [this] {
        try {
            take_results();
        } catch (...) {
            error_ = std::current_exception();
        }
        if (call_.end_profile)
            call_.end_profile();
        is_collected_ = true;
    });
}

void Operation::complete()
{
    collect();
    std::unique_lock lock{mutex_};
    if (!future_)
        return;
    const bool is_first = !std::exchange(is_future_claimed_, true);
    lock.unlock();

    const TensorLists& lists = call_.results;
    if (!is_first)
        future_->wait();
    else if (error_)
        future_->setErrorIfNeeded(error_);
    else if (lists.size() > 1)
        future_->markCompleted(lists);
    else
        future_->markCompleted(lists.empty() ? std::vector<at::Tensor>{} : lists.front());
}

int Operation::sender() const
{
    TORCH_CHECK(transfer_.sender && is_collected() && !error_,
                "weft: only a receive that has succeeded has a source rank");
    return *transfer_.sender;
}

TorchFuture Operation::future()
{
    const std::lock_guard guard{mutex_};
    if (!future_) {
        if (!is_collective())
            deadline_ = after(call_.timeout);
        const c10::TypePtr list = c10::ListType::ofTensors();
        std::vector<c10::Device> devices;
        if (transfer_.stream())
            devices.push_back(transfer_.stream()->device());
        future_ = c10::make_intrusive<c10::ivalue::Future>(
            call_.results.size() > 1 ? c10::ListType::create(list) : list, std::move(devices));
    }
    return future_;
}

} // namespace weft::pytorch
