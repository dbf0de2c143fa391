// The entry points of Tensors: they check the arguments, and hand the work to its engine.
#include "constants.h"
#include "datatypes.h"
#include "engine.h"
#include "joining/bootstrap.h"
#include "text.h"

namespace weft {
inline namespace v1 {

using runtime::Collective;
using runtime::Description;
using runtime::TensorEngine;

namespace {

// Of one list in a negotiation, which the limits on tensors keep far shorter.
constexpr std::size_t longest_list = std::size_t{1} << 30;

void check_options(const TensorOptions& options)
{
    if (options.cycle.count() < 0 || options.stall_warning.count() <= 0 ||
        options.stall_timeout.count() <= 0)
        throw Error(Cause::invalid,
                    "stall_warning and stall_timeout must be positive, and cycle not negative");
}

// What is wrong whatever the other ranks submit is thrown here. Returns the tensor's bytes.
std::size_t check_tensor(const TensorEngine& engine, std::string_view name, const Tensor& tensor,
                         const Description& description, bool is_written)
{
    const auto refuse = [&](Cause cause, const auto&... parts) {
        throw runtime::error_about(name, cause, runtime::concat(parts...));
    };
    if (name.size() > runtime::longest_tensor_name)
        refuse(Cause::too_large, "a name has at most ", runtime::longest_tensor_name,
               " bytes, not ", name.size());
    if (runtime::size_of(tensor.type) == 0)
        refuse(Cause::unsupported, "its elements are no numbers");
    const std::optional<std::size_t> bytes = description.bytes();
    if (!bytes && std::ranges::min(tensor.shape) < 0)
        refuse(Cause::invalid, "the shape ", runtime::list_indices(tensor.shape), " is negative");
    if (!bytes)
        refuse(Cause::too_large, "the shape ", runtime::list_indices(tensor.shape),
               " has more than 2^61 bytes");
    if (!tensor.data && *bytes > 0 &&
        (tensor.device == cpu_device || engine.comm().has_device_memory()))
        refuse(Cause::invalid, "its data is null");
    if (is_written && tensor.is_read_only)
        refuse(Cause::invalid, "it is const, and the result would be written to it");
    return *bytes;
}

} // namespace

void GatheredTensor::expect(DataType wanted) const
{
    if (type != wanted)
        throw Error(Cause::invalid, runtime::concat("the tensor holds ", type, ", not ", wanted));
}

Tensors::Tensors(Group& group, const TensorOptions& options)
{
    TensorOptions agreed = options;
    group.broadcast(agreed, 0);
    check_options(agreed);
    GroupOptions own = group.comm().options();
    std::size_t max_bytes = std::exchange(own.max_bytes, longest_list);
    group.allreduce(max_bytes, Op::min);
    int has_device_memory = group.has_device_memory() ? 1 : 0;
    group.allreduce(has_device_memory, Op::min);
    engine_ = std::make_unique<TensorEngine>(runtime::bootstrap_split(group.comm(), 0, 0, own),
                                             agreed, max_bytes, has_device_memory != 0);
}

Tensors::Tensors(Tensors&&) noexcept = default;

Tensors& Tensors::operator=(Tensors&& other) noexcept
{
    const Tensors old = std::move(*this);
    engine_ = std::move(other.engine_);
    return *this;
}

Tensors::~Tensors()
{
    if (engine_ && engine_->comm().is_inherited())
        std::ignore = engine_.release();
}

TensorEngine& Tensors::engine() const
{
    if (!engine_)
        throw Error(Cause::invalid, "the tensors have been moved from");
    return *engine_;
}

Future<> Tensors::allreduce(std::string_view name, const Tensor& tensor, Op op)
{
    const Description wanted{Collective::allreduce, tensor.type, op, 0,
                             tensor.device,         tensor.shape};
    const std::size_t bytes = check_tensor(engine(), name, tensor, wanted, true);
    return Future<>{engine().submit(name, wanted, bytes, tensor.data)};
}

Future<> Tensors::broadcast(std::string_view name, const Tensor& tensor, int root)
{
    const Description wanted{Collective::broadcast, tensor.type, {}, root,
                             tensor.device,         tensor.shape};
    const std::size_t bytes =
        check_tensor(engine(), name, tensor, wanted, root != engine().comm().rank());
    return Future<>{engine().submit(name, wanted, bytes, tensor.data)};
}

Future<GatheredTensor> Tensors::allgather(std::string_view name, const Tensor& tensor)
{
    const Description wanted{Collective::allgather, tensor.type, {}, 0,
                             tensor.device,         tensor.shape};
    const std::size_t bytes = check_tensor(engine(), name, tensor, wanted, false);
    auto result = std::make_shared<GatheredTensor>();
    return Future<GatheredTensor>{engine().submit(name, wanted, bytes, tensor.data, result),
                                  [result] { return std::move(*result); }};
}

void Tensors::shutdown()
{
    engine().shut_down();
}

TensorStatistics Tensors::statistics() const
{
    return engine().statistics();
}

} // namespace v1
} // namespace weft
