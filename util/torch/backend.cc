#include "backend.h"

#include "elements.h"

#include <ATen/record_function.h>

namespace weft::pytorch {

namespace {

using c10d::OpType;

auto options_from(const c10d::DistributedBackendOptions& given)
{
    // The seconds have passed through a float.
    auto options = c10::make_intrusive<Backend::Options>(
        "weft", std::chrono::round<std::chrono::milliseconds>(given.timeout));
    options->group_name = given.group_id;
    options->global_ranks_in_group.assign(given.global_ranks_in_group.begin(),
                                          given.global_ranks_in_group.end());
    return options;
}

} // namespace

Backend::Backend(const c10d::DistributedBackendOptions& options)
    : c10d::Backend{options.group_rank, options.group_size}, options_{options_from(options)},
      communicator_{Communicator::join(*options.store, rank_, size_, options_->timeout,
                                       options_->global_ranks_in_group)}
{
    init();
}

void Backend::Kind::operator()(const std::string& complaint) const
{
    TORCH_CHECK(false, "weft: ", name(), ": ", complaint);
}

void Backend::check_blocks(const Kind& kind, const at::Tensor& whole, const at::Tensor& block) const
{
    c10d::assertTypeMatch(kind, block.options(), whole, 0);
    if (whole.numel() != size_ * block.numel())
        kind(c10::str("invalid tensor size: ", whole.numel(), " elements are not ", size_,
                      " blocks of ", block.numel()));
}

Backend::Handle Backend::submit(const Kind& kind, Manner manner, Tensors inputs,
                                TensorLists results, Start start)
{
    const auto work = at::hasCallbacks()
                          ? c10::make_intrusive<Work>(rank_, kind.type, kind.title, inputs.vec())
                          : c10::make_intrusive<Work>(rank_, kind.type);
    Transfer transfer{group().has_device_memory()};
    PendingWrites& pending_writes = communicator_->pending_writes();
    try {
        // In the child of a fork this throws, before it could meet a lock that is held for ever.
        group().throw_if_failed();
        if (!c10d::isP2POp(kind.type)) {
            pending_writes.settle(inputs);
            for (const List& list : results)
                pending_writes.settle(list);
        }
        const OutsideAutograd outside_autograd;
        start(transfer);
    } catch (const Error& error) {
        communicator_->raise(kind.name(), error);
    }
    ++calls_;

    const auto operation = std::make_shared<Operation>(
        communicator_,
        Operation::Call{kind.name(), kind.type,
                        manner.timeout == c10d::kUnsetTimeout ? options_->timeout : manner.timeout,
                        std::move(results), work->take_end_of_profile()},
        std::move(transfer));
    work->attach(operation);
    if (operation->is_collective())
        communicator_->note_collective(operation);
    if (manner.is_async) {
        for (const List& list : operation->call().results)
            pending_writes.add(list, operation);
        // Its results must arrive even if the program never waits.
        if (operation->has_steps())
            communicator_->completer().adopt(operation);
    }
    return work;
}

Backend::Handle Backend::barrier(const c10d::BarrierOptions& options)
{
    return submit({"weft:barrier", OpType::BARRIER}, options, {}, {},
                  [&](Transfer& transfer) { transfer.futures.push_back(group().start_barrier()); });
}

// Any barrier that times out names all who are missing, to all.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool)
{
    submit({"weft:monitored_barrier", OpType::BARRIER}, options, {}, {}, [&](Transfer& transfer) {
        transfer.futures.push_back(group().start_barrier());
    })->wait();
}

Backend::Handle Backend::send(List& tensors, int to, int tag)
{
    constexpr Kind kind{"weft:send", OpType::SEND};
    c10d::assertSingleElement(kind, tensors);
    return submit(kind, {}, tensors, {tensors}, [&](Transfer& transfer) {
        transfer.futures.push_back(
            with_spans([&](auto values) { return group().start_send(values, to, tag); },
                       transfer.input(tensors)));
    });
}

Backend::Handle Backend::recv(List& tensors, int from, int tag)
{
    constexpr Kind kind{"weft:recv", OpType::RECV};
    c10d::assertSingleElement(kind, tensors);
    return submit(kind, {}, tensors, {tensors}, [&](Transfer& transfer) {
        transfer.sender = std::make_shared<int>(from);
        transfer.futures.push_back(
            with_spans([&](auto values) { return group().start_receive(values, from, tag); },
                       transfer.output(tensors)));
    });
}

Backend::Handle Backend::recvAnysource(List& tensors, int tag)
{
    constexpr Kind kind{"weft:recvAnySource", OpType::RECVANYSOURCE};
    c10d::assertSingleElement(kind, tensors);
    return submit(kind, {}, tensors, {tensors}, [&](Transfer& transfer) {
        transfer.sender = std::make_shared<int>();
        transfer.futures.push_back(
            with_spans([&](auto values) { return group().start_receive_any(values, tag); },
                       transfer.output(tensors))
                .then([sender = transfer.sender](int from) { *sender = from; }));
    });
}

} // namespace weft::pytorch
