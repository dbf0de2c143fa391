// The collectives that only move data.
#include "backend.h"
#include "elements.h"

namespace weft::pytorch {

namespace {

using c10d::OpType;

void start_allgather(Group& group, Transfer& transfer, Tensors outputs, Tensors inputs)
{
    at::Tensor own = transfer.input(inputs);
    // FSDP gathers in place, and one block is less to copy than all.
    if (outputs.size() == 1 && own.is_alias_of(outputs.front()))
        own = transfer.input(own.clone());
    transfer.futures.push_back(
        with_spans([&](auto block, auto all) { return group.start_allgather_into(block, all); },
                   own, transfer.output(outputs, {}, own)));
}

// Only the root has outputs.
void start_gather(Group& group, Transfer& transfer, Tensors outputs, Tensors inputs, int root)
{
    const at::Tensor own = transfer.input(inputs);
    transfer.futures.push_back(
        with_spans([&](auto block, auto all) { return group.start_gather_into(block, all, root); },
                   own, group.rank() == root ? transfer.output(outputs, {}, own) : own));
}

// Always with counts, since one rank's blocks can be equal where another's are not.
void start_alltoall(Group& group, Transfer& transfer, Tensors outputs, Tensors inputs,
                    const Counts& output_counts, const Counts& input_counts)
{
    const at::Tensor all = transfer.input(inputs);
    transfer.futures.push_back(with_spans(
        [&](auto source, auto result) {
            return group.start_alltoall_into(source, result, input_counts, output_counts);
        },
        all, transfer.output(outputs, {}, all)));
}

Counts counts_of(Tensors tensors)
{
    Counts counts;
    for (const at::Tensor& tensor : tensors)
        counts.push_back(tensor.numel() * width_of(tensor));
    return counts;
}

Counts counts_of_splits(const at::Tensor& tensor, const std::vector<std::int64_t>& splits,
                        int ranks)
{
    c10d::checkSplitSizes(splits, tensor, ranks);
    Counts counts(static_cast<std::size_t>(ranks));
    Counts starts(counts.size());
    c10d::computeLengthsAndOffsets(splits, tensor, &counts, &starts);
    for (std::size_t& count : counts)
        count *= width_of(tensor);
    return counts;
}

} // namespace

Backend::Handle Backend::broadcast(List& tensors, const c10d::BroadcastOptions& options)
{
    constexpr Kind kind{"weft:broadcast", OpType::BROADCAST};
    c10d::assertRootRank(kind, options.rootRank, size_);
    c10d::assertRootTensor(kind, options.rootTensor, std::ssize(tensors));
    c10d::assertTypeAndSizesMatch(kind, tensors);
    return submit(kind, options, tensors, {tensors}, [&](Transfer& transfer) {
        const auto root = static_cast<int>(options.rootRank);
        const at::Tensor& tensor = tensors[options.rootTensor];
        transfer.copy_afterwards(tensor, tensors);
        transfer.futures.push_back(
            with_spans([&](auto values) { return group().start_broadcast(values, root); },
                       rank_ == root ? transfer.input(tensor) : transfer.output(tensor)));
    });
}

// With several inputs, every list of outputs gets all inputs of all ranks.
Backend::Handle Backend::allgather(TensorLists& outputs, List& inputs,
                                   const c10d::AllgatherOptions& options)
{
    constexpr Kind kind{"weft:all_gather", OpType::ALLGATHER};
    c10d::assertNonEmptyInputTensorList(kind, inputs.size());
    c10d::assertInputOutputTensorListsSameSize(kind, outputs.size(), inputs.size());
    for (const List& list : outputs) {
        if (list.size() != size_ * inputs.size())
            kind(c10::str("invalid output tensor list: it has ", list.size(), " tensors, not ",
                          size_ * inputs.size()));
    }
    c10d::assertTypeAndSizesMatch(kind, inputs);
    for (const List& list : outputs)
        c10d::assertTypeAndSizesMatch(kind, list, inputs[0].options(), inputs[0].sizes());

    return submit(kind, options, inputs, outputs, [&](Transfer& transfer) {
        for (std::size_t list = 1; list < outputs.size(); ++list) {
            for (std::size_t index = 0; index < outputs[0].size(); ++index)
                transfer.copy_afterwards(outputs[0][index], outputs[list][index]);
        }
        start_allgather(group(), transfer, outputs[0], inputs);
    });
}

// Here each list of outputs is one rank's.
Backend::Handle Backend::allgather_coalesced(TensorLists& outputs, List& inputs,
                                             const c10d::AllgatherOptions& options)
{
    constexpr Kind kind{"weft:all_gather_coalesced", OpType::ALLGATHER_COALESCED};
    c10d::assertNonEmptyInputTensorList(kind, inputs.size());
    c10d::assertAllgatherCoalescedOutputTensorLists(kind, outputs, inputs.size(), size_);
    TensorLists by_input(inputs.size());
    for (const List& list : outputs) {
        for (std::size_t index = 0; index < inputs.size(); ++index) {
            if (list[index].sizes() != inputs[index].sizes())
                kind(c10::str("invalid size of output tensor at index ", index, ": ",
                              list[index].sizes(), " is not ", inputs[index].sizes()));
            c10d::assertTypeMatch(kind, inputs[index].options(), list, index);
            by_input[index].push_back(list[index]);
        }
    }
    c10d::assertLayoutMatch(kind, inputs);
    return submit(kind, options, inputs, outputs, [&](Transfer& transfer) {
        for (std::size_t index = 0; index < inputs.size(); ++index)
            start_allgather(group(), transfer, by_input[index], inputs[index]);
    });
}

Backend::Handle Backend::all_gather_single(at::Tensor& output, at::Tensor& input,
                                           const c10d::AllgatherOptions& options)
{
    List outputs{output};
    List inputs{input};
    return all_gather_single_coalesced(outputs, inputs, options);
}

Backend::Handle Backend::all_gather_single_coalesced(List& outputs, List& inputs,
                                                     const c10d::AllgatherOptions& options)
{
    constexpr Kind kind{"weft:all_gather", OpType::_ALLGATHER_BASE};
    c10d::assertInputOutputTensorListsSameSize(kind, outputs.size(), inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index)
        check_blocks(kind, outputs[index], inputs[index]);
    return submit(kind, options, inputs, {outputs}, [&](Transfer& transfer) {
        for (std::size_t index = 0; index < inputs.size(); ++index)
            start_allgather(group(), transfer, outputs[index], inputs[index]);
    });
}

Backend::Handle Backend::gather(TensorLists& outputs, List& inputs,
                                const c10d::GatherOptions& options)
{
    constexpr Kind kind{"weft:gather", OpType::GATHER};
    c10d::assertRootRank(kind, options.rootRank, size_);
    c10d::assertSingleElementInput(kind, inputs);
    if (rank_ == options.rootRank) {
        c10d::assertGatherOutputTensorList(kind, outputs, size_);
        c10d::assertTypeAndSizesMatch(kind, outputs[0], inputs[0].options(), inputs[0].sizes());
    } else {
        c10d::assertEmptyOutputTensorList(kind, outputs);
    }
    return submit(kind, options, inputs, outputs, [&](Transfer& transfer) {
        start_gather(group(), transfer, outputs.empty() ? Tensors{} : outputs[0], inputs,
                     static_cast<int>(options.rootRank));
    });
}

Backend::Handle Backend::gather_single(at::Tensor& output, at::Tensor& input,
                                       const c10d::GatherOptions& options)
{
    constexpr Kind kind{"weft:gather", OpType::GATHER};
    c10d::assertRootRank(kind, options.rootRank, size_);
    if (rank_ == options.rootRank)
        check_blocks(kind, output, input);
    return submit(kind, options, input, {{output}}, [&](Transfer& transfer) {
        start_gather(group(), transfer, output, input, static_cast<int>(options.rootRank));
    });
}

Backend::Handle Backend::scatter(List& outputs, TensorLists& inputs,
                                 const c10d::ScatterOptions& options)
{
    constexpr Kind kind{"weft:scatter", OpType::SCATTER};
    c10d::assertRootRank(kind, options.rootRank, size_);
    c10d::assertSingleElementOutput(kind, outputs);
    const auto root = static_cast<int>(options.rootRank);
    if (rank_ == root) {
        c10d::assertScatterInputTensorList(kind, inputs, size_);
        c10d::assertTypeAndSizesMatch(kind, inputs[0], outputs[0].options(), outputs[0].sizes());
    } else {
        c10d::assertEmptyInputTensorList(kind, inputs);
    }
    return submit(
        kind, options, rank_ == root ? inputs[0] : Tensors{}, {outputs}, [&](Transfer& transfer) {
            const at::Tensor all = rank_ == root ? transfer.input(inputs[0]) : at::Tensor{};
            const at::Tensor own = transfer.output(outputs, {}, all);
            transfer.futures.push_back(with_spans(
                [&](auto whole, auto block) { return group().start_scatter(whole, block, root); },
                rank_ == root ? all : own, own));
        });
}

Backend::Handle Backend::alltoall(List& outputs, List& inputs, const c10d::AllToAllOptions& options)
{
    constexpr Kind kind{"weft:all_to_all", OpType::ALLTOALL};
    c10d::assertAllToAllTensorListSizes(kind, outputs.size(), inputs.size(), size_);
    for (std::size_t rank = 0; rank < inputs.size(); ++rank) {
        c10d::assertTypeMatch(kind, inputs[0].options(), inputs, rank);
        c10d::assertTypeMatch(kind, inputs[0].options(), outputs, rank);
    }
    return submit(kind, options, inputs, {outputs}, [&](Transfer& transfer) {
        start_alltoall(group(), transfer, outputs, inputs, counts_of(outputs), counts_of(inputs));
    });
}

Backend::Handle Backend::all_to_all_single(at::Tensor& output, at::Tensor& input,
                                           std::vector<std::int64_t>& output_splits,
                                           std::vector<std::int64_t>& input_splits,
                                           const c10d::AllToAllOptions& options)
{
    constexpr Kind kind{"weft:all_to_all", OpType::ALLTOALL_BASE};
    c10d::assertTypeMatch(kind, input.options(), output, 0);
    return submit(kind, options, input, {{output}}, [&](Transfer& transfer) {
        start_alltoall(group(), transfer, output, input,
                       counts_of_splits(output, output_splits, size_),
                       counts_of_splits(input, input_splits, size_));
    });
}

} // namespace weft::pytorch
