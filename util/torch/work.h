// PyTorch's handle on an operation. The operation goes on if the handle is dropped.
#pragma once

#include "operation.h"

namespace weft::pytorch {

class Work final : public c10d::Work {
public:
    using c10d::Work::Work;
    ~Work() override;

    std::function<void()> take_end_of_profile();
    void attach(std::shared_ptr<Operation> operation) { operation_ = std::move(operation); }

    bool isCompleted() override;
    bool isSuccess() const override { return !exception(); }
    std::exception_ptr exception() const override { return operation_->error(); }
    int sourceRank() const override { return operation_->sender(); }
    std::vector<at::Tensor> result() override;
    bool wait(std::chrono::milliseconds timeout) override;
    TorchFuture getFuture() override;
    std::chrono::milliseconds getTimeout() const override { return operation_->call().timeout; }

private:
    std::shared_ptr<Operation> operation_;
};

} // namespace weft::pytorch
