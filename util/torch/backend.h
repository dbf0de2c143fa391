// The calls of torch.distributed. Each checks its arguments, stages its tensors, and starts an
// operation of libweftgroup.
#pragma once

#include "work.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace weft::pytorch {

class Backend final : public c10d::Backend {
public:
    using Handle = c10::intrusive_ptr<c10d::Work>;
    using List = std::vector<at::Tensor>;

    explicit Backend(const c10d::DistributedBackendOptions& options);

    // ---- backend.cc

    const std::string getBackendName() const override { return "weft"; }
    c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
    void setTimeout(std::chrono::milliseconds timeout) override { options_->timeout = timeout; }
    std::uint64_t getSequenceNumberForGroup() override { return calls_; }
    void shutdown() override { communicator_->flush_and_close(); }
    void abort() override { group().close(); }

    Handle barrier(const c10d::BarrierOptions& options) override;
    void monitoredBarrier(const c10d::BarrierOptions& options, bool) override;
    Handle send(List& tensors, int to, int tag) override;
    Handle recv(List& tensors, int from, int tag) override;
    Handle recvAnysource(List& tensors, int tag) override;

    // ---- reductions.cc

    Handle allreduce(List& tensors, const c10d::AllreduceOptions& options) override;
    Handle allreduce_sparse(List& tensors, const c10d::AllreduceOptions& options) override;
    Handle allreduce_coalesced(List& tensors,
                               const c10d::AllreduceCoalescedOptions& options) override;
    Handle reduce(List& tensors, const c10d::ReduceOptions& options) override;
    Handle reduce_scatter(List& outputs, TensorLists& inputs,
                          const c10d::ReduceScatterOptions& options) override;
    Handle reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                 const c10d::ReduceScatterOptions& options) override;
    Handle reduce_scatter_single_coalesced(List& outputs, List& inputs,
                                           const c10d::ReduceScatterOptions& options) override;

    // ---- exchanges.cc

    Handle broadcast(List& tensors, const c10d::BroadcastOptions& options) override;
    Handle allgather(TensorLists& outputs, List& inputs,
                     const c10d::AllgatherOptions& options) override;
    Handle allgather_coalesced(TensorLists& outputs, List& inputs,
                               const c10d::AllgatherOptions& options) override;
    Handle all_gather_single(at::Tensor& output, at::Tensor& input,
                             const c10d::AllgatherOptions& options) override;
    Handle all_gather_single_coalesced(List& outputs, List& inputs,
                                       const c10d::AllgatherOptions& options) override;
    Handle gather(TensorLists& outputs, List& inputs, const c10d::GatherOptions& options) override;
    Handle gather_single(at::Tensor& output, at::Tensor& input,
                         const c10d::GatherOptions& options) override;
    Handle scatter(List& outputs, TensorLists& inputs,
                   const c10d::ScatterOptions& options) override;
    Handle alltoall(List& outputs, List& inputs, const c10d::AllToAllOptions& options) override;
    Handle all_to_all_single(at::Tensor& output, at::Tensor& input,
                             std::vector<std::int64_t>& output_splits,
                             std::vector<std::int64_t>& input_splits,
                             const c10d::AllToAllOptions& options) override;

private:
    // One kind of call, as errors and the profiler name it.
    struct Kind {
        // Throws for wrong arguments, as c10d's checks want a function to.
        [[noreturn]] void operator()(const std::string& complaint) const;
        std::string_view name() const { return std::strchr(title, ':') + 1; }

        const char* title;
        c10d::OpType type;
    };
    struct Manner {
        Manner(const auto& options) : timeout{options.timeout}, is_async{options.asyncOp} {}
        Manner() = default; // of a message, which is always waited for or dropped

        std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
        bool is_async = false;
    };
    using Start = c10::function_ref<void(Transfer&)>;

    Group& group() { return communicator_->group(); }
    Handle submit(const Kind& kind, Manner manner, Tensors inputs, TensorLists results,
                  Start start);
    // Refuses a `whole` that is not one such block for each rank.
    void check_blocks(const Kind& kind, const at::Tensor& whole, const at::Tensor& block) const;

    const c10::intrusive_ptr<Options> options_;
    const std::shared_ptr<Communicator> communicator_;
    std::atomic<std::uint64_t> calls_ = 0;
};

} // namespace weft::pytorch
