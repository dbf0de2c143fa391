// The collectives that reduce.
#include "backend.h"
#include "elements.h"
#include "sparse.h"

namespace weft::pytorch {

namespace {

using c10d::OpType;
using c10d::ReduceOp;

at::ScalarType type_to_reduce(at::ScalarType type, bool is_average)
{
    if (c10::isFloat8Type(type))
        return at::kFloat;
    if (type == at::kComplexHalf)
        return at::kComplexFloat;
    const bool travels_as_bytes =
        with_element(type, []<class T>(T) { return std::is_same_v<T, std::uint8_t>; });
    TORCH_CHECK(type == at::kByte || !travels_as_bytes, "weft cannot reduce ", type);
    if (!is_average || !c10::isIntegralType(type, true))
        return type;
    // The sum of narrow integers would overflow.
    TORCH_CHECK(type != at::kBool && type != at::kUInt64, "weft cannot average ", type);
    return at::kLong;
}

// A ReduceOp on one type, as an operator of libweftgroup with work before and after it.
class Reduction {
public:
    Reduction(const ReduceOp& given, at::ScalarType type, std::int64_t operands)
        : given_{given}, type_{type_to_reduce(type, given.op_ == ReduceOp::AVG)}, operands_{
                                                                                      operands}
    {}

    Op op() const
    {
        switch (given_.op_) {
        case ReduceOp::SUM:
        case ReduceOp::AVG:
        case ReduceOp::PREMUL_SUM:
            return Op::sum;
        case ReduceOp::PRODUCT:
            return Op::product;
        case ReduceOp::MIN:
            return Op::min;
        case ReduceOp::MAX:
            return Op::max;
        case ReduceOp::BAND:
            return Op::bit_and;
        case ReduceOp::BOR:
            return Op::bit_or;
        case ReduceOp::BXOR:
            return Op::bit_xor;
        default:
            TORCH_CHECK(false, "weft: unsupported reduction operation ", int{given_.op_});
        }
    }

    // This rank's operands, which the caller's tensors keep.
    at::Tensor input(Transfer& transfer, Tensors tensors) const
    {
        const at::Tensor staged = transfer.input(tensors, type_);
        return is_scaled() ? scaled(transfer, transfer.input(staged.clone())) : staged;
    }

    at::Tensor in_place(Transfer& transfer, Tensors tensors) const
    {
        if (!is_scaled())
            return averaged(transfer, transfer.in_place(tensors, type_));
        // An earlier collective may still have to read the caller's tensors.
        at::Tensor operands = input(transfer, tensors);
        transfer.copy_afterwards(operands, transfer.output(tensors, type_));
        return operands;
    }

    at::Tensor output(Transfer& transfer, Tensors tensors, const at::Tensor& input) const
    {
        return averaged(transfer, transfer.output(tensors, type_, input));
    }

    void combine(at::Tensor& values, const at::Tensor& operands) const
    {
        switch (op()) {
        case Op::sum:
            return void(values.add_(operands));
        case Op::product:
            return void(values.mul_(operands));
        case Op::min:
            return void(at::minimum_out(values, values, operands));
        case Op::max:
            return void(at::maximum_out(values, values, operands));
        case Op::bit_and:
            return void(values.bitwise_and_(operands));
        case Op::bit_or:
            return void(values.bitwise_or_(operands));
        case Op::bit_xor:
            return void(values.bitwise_xor_(operands));
        }
    }

private:
    bool is_scaled() const { return given_.op_ == ReduceOp::PREMUL_SUM; }

    at::Tensor scaled(Transfer& transfer, const at::Tensor& staged) const
    {
        const auto* factor = dynamic_cast<c10d::PreMulSumSupplement*>(given_.supplement_.get());
        TORCH_CHECK(factor, "weft: PREMUL_SUM lacks its factor");
        staged.mul_(factor->tensor_factor.defined() ? factor->tensor_factor.item()
                                                    : factor->double_factor);
        transfer.follow_stream_of(staged);
        return staged;
    }

    at::Tensor averaged(Transfer& transfer, const at::Tensor& staged) const
    {
        if (given_.op_ == ReduceOp::AVG) {
            transfer.afterwards([staged, operands = operands_] {
                if (c10::isIntegralType(staged.scalar_type(), false))
                    staged.div_(operands, "trunc");
                else
                    staged.div_(operands);
            });
        }
        return staged;
    }

    const ReduceOp& given_;
    at::ScalarType type_;
    std::int64_t operands_;
};

void start_allreduce(Group& group, Transfer& transfer, const Reduction& reduction, Tensors tensors)
{
    transfer.futures.push_back(
        with_spans([&](auto values) { return group.start_allreduce(values, reduction.op()); },
                   reduction.in_place(transfer, tensors)));
}

// `inputs` is a tensor for each rank, or one with equal blocks.
void start_reduce_scatter(Group& group, Transfer& transfer, const ReduceOp& op,
                          const at::Tensor& output, Tensors inputs)
{
    const Reduction reduction{op, output.scalar_type(), group.size()};
    Counts counts;
    for (const at::Tensor& input : inputs)
        counts.push_back(static_cast<std::size_t>(input.numel()));
    if (std::ranges::count(counts, counts.front()) == std::ssize(counts))
        counts.clear();

    const at::Tensor all = reduction.input(transfer, inputs);
    transfer.futures.push_back(with_spans(
        [&](auto whole, auto own) {
            return group.start_reduce_scatter(whole, own, reduction.op(), counts);
        },
        all, reduction.output(transfer, output, all)));
}

} // namespace

// Several tensors count as operands of their own, and all get the result.
Backend::Handle Backend::allreduce(List& tensors, const c10d::AllreduceOptions& options)
{
    constexpr Kind kind{"weft:all_reduce", OpType::ALLREDUCE};
    c10d::assertNonEmpty(kind, tensors);
    if (tensors.size() > 1) {
        c10d::assertLayoutMatch(kind, tensors);
        c10d::assertTypeAndSizesMatch(kind, tensors);
    }
    const bool is_sparse = tensors[0].is_sparse();
    if (is_sparse && options.reduceOp.op_ != ReduceOp::SUM)
        kind("unsupported reduction operation: sparse tensors can only be summed");

    return submit(kind, options, tensors, {tensors}, [&](Transfer& transfer) {
        const Reduction reduction{options.reduceOp, tensors[0].scalar_type(),
                                  size_ * std::ssize(tensors)};
        for (const at::Tensor& other : Tensors{tensors}.slice(1))
            reduction.combine(tensors[0], other);
        transfer.copy_afterwards(tensors[0], tensors);
        if (is_sparse)
            start_sparse_sum(group(), transfer, tensors[0]);
        else
            start_allreduce(group(), transfer, reduction, tensors[0]);
    });
}

Backend::Handle Backend::allreduce_sparse(List& tensors, const c10d::AllreduceOptions& options)
{
    return allreduce(tensors, options);
}

Backend::Handle Backend::allreduce_coalesced(List& tensors,
                                             const c10d::AllreduceCoalescedOptions& options)
{
    constexpr Kind kind{"weft:all_reduce", OpType::ALLREDUCE_COALESCED};
    c10d::assertNonEmpty(kind, tensors);
    c10d::assertLayoutMatch(kind, tensors);
    if (tensors[0].layout() != at::kStrided)
        kind("unsupported layout: only dense tensors can be coalesced");
    for (const at::Tensor& tensor : tensors) {
        if (tensor.scalar_type() != tensors[0].scalar_type())
            kind("tensors must all have the same type");
    }
    return submit(kind, options, tensors, {tensors}, [&](Transfer& transfer) {
        start_allreduce(group(), transfer, {options.reduceOp, tensors[0].scalar_type(), size_},
                        tensors);
    });
}

Backend::Handle Backend::reduce(List& tensors, const c10d::ReduceOptions& options)
{
    constexpr Kind kind{"weft:reduce", OpType::REDUCE};
    c10d::assertRootRank(kind, options.rootRank, size_);
    c10d::assertRootTensor(kind, options.rootTensor, std::ssize(tensors));
    c10d::assertSingleElement(kind, tensors);
    return submit(kind, options, tensors, {tensors}, [&](Transfer& transfer) {
        const auto root = static_cast<int>(options.rootRank);
        const Reduction reduction{options.reduceOp, tensors[0].scalar_type(), size_};
        transfer.futures.push_back(with_spans(
            [&](auto values) { return group().start_reduce(values, root, reduction.op()); },
            rank_ == root ? reduction.in_place(transfer, tensors)
                          : reduction.input(transfer, tensors)));
    });
}

Backend::Handle Backend::reduce_scatter(List& outputs, TensorLists& inputs,
                                        const c10d::ReduceScatterOptions& options)
{
    constexpr Kind kind{"weft:reduce_scatter", OpType::REDUCE_SCATTER};
    c10d::assertSingleElementOutput(kind, outputs);
    c10d::assertInputOutputTensorListsSameSize(kind, outputs.size(), inputs.size());
    c10d::assertInputTensorListSizeEqualsWorldSize(kind, inputs[0].size(), size_);
    for (std::size_t rank = 0; rank < inputs[0].size(); ++rank)
        c10d::assertTypeMatch(kind, outputs[0].options(), inputs[0], rank);
    return submit(kind, options, inputs[0], {outputs}, [&](Transfer& transfer) {
        start_reduce_scatter(group(), transfer, options.reduceOp, outputs[0], inputs[0]);
    });
}

Backend::Handle Backend::reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                               const c10d::ReduceScatterOptions& options)
{
    List outputs{output};
    List inputs{input};
    return reduce_scatter_single_coalesced(outputs, inputs, options);
}

Backend::Handle Backend::reduce_scatter_single_coalesced(List& outputs, List& inputs,
                                                         const c10d::ReduceScatterOptions& options)
{
    constexpr Kind kind{"weft:reduce_scatter", OpType::_REDUCE_SCATTER_BASE};
    c10d::assertInputOutputTensorListsSameSize(kind, outputs.size(), inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index)
        check_blocks(kind, inputs[index], outputs[index]);
    return submit(kind, options, inputs, {outputs}, [&](Transfer& transfer) {
        for (std::size_t index = 0; index < inputs.size(); ++index)
            start_reduce_scatter(group(), transfer, options.reduceOp, outputs[index],
                                 inputs[index]);
    });
}

} // namespace weft::pytorch
