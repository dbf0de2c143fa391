// coll weft: hands weft the collectives at which it is faster, and the rest back to the module that
// Open MPI would have used. All members must choose alike, so a choice depends only on what MPI
// makes the same for all: sizes in bytes, and a reduction's datatype and operation.

#include <array>
#include <optional>

#include "elements.h"
#include "error.h"
#include "group.h"

namespace weft::ompi {
namespace {

struct Module {
    mca_coll_base_module_t base;
    std::array<std::byte, coll_module_growth> room;
    std::optional<Group> group; // joined at the first collective

    // What the communicator had before, in the order of `Offered`.
    struct Fallback {
        void (*function)();
        mca_coll_base_module_t* module;
    };
    std::array<Fallback, 14> fallbacks;

    static Module& of(void* base) { return *static_cast<Module*>(base); }

    Held<Collective> start(const CollectiveCall& call, MPI_Comm comm)
    {
        if (!group) [[unlikely]]
            group.emplace(comm);
        return Collective::start(call, *group, comm);
    }

    [[gnu::always_inline]] int run(const CollectiveCall& call, MPI_Comm comm)
    {
        Awaited collective;
        if (!group || !group->try_post(call, collective))
            return run_as_request(call, comm);
        endpoint->await(collective);
        return collective.error == 0 ? MPI_SUCCESS : error_class_of(collective.error);
    }

    [[gnu::noinline]] int run_as_request(CollectiveCall call, MPI_Comm comm)
    {
        return start(call, comm)->wait();
    }
};

// ---- Each collective calls `run` with its description, or returns false to leave it to Open MPI.

std::optional<Data> unless_in_place(const void* from, const Data& source)
{
    return from == MPI_IN_PLACE ? std::nullopt : std::optional{source};
}

struct Barrier {
    static bool choose(auto run, MPI_Comm) { return run({FI_BARRIER}); }
};

struct Allreduce {
    static bool choose(auto run, const void* from, void* to, int count, MPI_Datatype type,
                       MPI_Op op, MPI_Comm)
    {
        const auto datatype = fabric_datatype(type);
        const auto reduction = fabric_op(op);
        const Data source(from, count, type), result(to, count, type);
        return datatype && reduction && count > 0 &&
               run({FI_ALLREDUCE, unless_in_place(from, source), result, result.count,
                    *datatype, *reduction});
    }
};

struct ImmediateAllreduce {
    static bool choose(auto run, const void* from, void* to, int count, MPI_Datatype type,
                       MPI_Op op, MPI_Comm comm)
    {
        // Open MPI makes communicators with these. For MPI_Comm_idup it starts them as it makes
        // progress, so they fall among the program's collectives in a different order on each rank.
        const bool may_be_internal =
            count == 1 && type == MPI_INT && (op == MPI_MAX || op == MPI_MIN);
        return !may_be_internal && Allreduce::choose(run, from, to, count, type, op, comm);
    }
};

struct Broadcast {
    static bool choose(auto run, void* base, int count, MPI_Datatype type, int root, MPI_Comm)
    {
        const Data data(base, count, type);
        return data.size() > 0 &&
               run({.kind = FI_BROADCAST, .result = data, .count = data.size(), .root = root});
    }
};

struct Reduce {
    static bool choose(auto run, const void* from, void* to, int count, MPI_Datatype type,
                       MPI_Op op, int root, MPI_Comm comm)
    {
        const auto datatype = fabric_datatype(type);
        const auto reduction = fabric_op(op);
        const Data source(from, count, type), result(to, count, type);
        return datatype && reduction && count > 0 &&
               run({FI_REDUCE, unless_in_place(from, source),
                    root == ompi_comm_rank(comm) ? std::optional{result} : std::nullopt, result.count, *datatype,
                    *reduction, root});
    }
};

struct ReduceScatter {
    static bool choose(auto run, const void* from, void* to, int count, MPI_Datatype type,
                       MPI_Op op, MPI_Comm comm)
    {
        const auto datatype = fabric_datatype(type);
        const auto reduction = fabric_op(op);
        const std::size_t all = static_cast<std::size_t>(count) * ompi_comm_size(comm);
        const bool is_in_place = from == MPI_IN_PLACE;
        const Data source(from, all, type), result(to, is_in_place ? all : count, type);
        return datatype && reduction && count > 0 &&
               run({FI_REDUCE_SCATTER, unless_in_place(from, source), result,
                    static_cast<std::size_t>(count), *datatype, *reduction});
    }
};

template <fi_collective_op kind>
struct Exchange {
    static bool choose(auto run, const void* from, int from_count, MPI_Datatype from_type, void* to,
                       int count, MPI_Datatype type, MPI_Comm comm)
    {
        const auto members = static_cast<std::size_t>(ompi_comm_size(comm));
        const Data source(from, from_count * (kind == FI_ALLTOALL ? members : 1), from_type);
        const Data result(to, count * members, type);
        const std::size_t block = result.size() / members;
        return block > 0 && run({kind, unless_in_place(from, source), result, block});
    }
};

// ---- Their entry points

// The blocking form of `Choice`, whose arguments end with the communicator.
template <class Choice, std::size_t slot, class... Arguments>
struct Blocking {
    [[gnu::flatten]] static int call(Arguments... arguments, MPI_Comm comm, mca_coll_base_module_t* base)
    {
        Module& module = Module::of(base);
        int error = MPI_SUCCESS;
        const auto run = [&](const CollectiveCall& call) {
            error = module.run(call, comm);
            return true;
        };
        if (Choice::choose(run, arguments..., comm))
            return error;
        const auto [function, other] = module.fallbacks[slot];
        return reinterpret_cast<decltype(&call)>(function)(arguments..., comm, other);
    }
};

template <class Choice, std::size_t slot, class... Arguments>
struct Immediate {
    static int call(Arguments... arguments, MPI_Comm comm, MPI_Request* request,
                    mca_coll_base_module_t* base)
    {
        Module& module = Module::of(base);
        const auto run = [&](const CollectiveCall& call) {
            *request = module.start(call, comm).release()->handle();
            return true;
        };
        if (Choice::choose(run, arguments..., comm))
            return MPI_SUCCESS;
        const auto [function, other] = module.fallbacks[slot];
        return reinterpret_cast<decltype(&call)>(function)(arguments..., comm, request, other);
    }
};

// Steps in for one function, if a module of lower priority has it to fall back on.
#define OFFER(name, Form, Choice, ...)                                                             \
    {                                                                                              \
        constexpr std::size_t slot = __COUNTER__ - first_slot;                                     \
        if (mca_coll_base_module_t* other = comm->c_coll->coll_##name##_module) {                  \
            OBJ_RETAIN(other);                                                                     \
            std::get<slot>(Module::of(base).fallbacks) = {                                         \
                reinterpret_cast<void (*)()>(comm->c_coll->coll_##name), other};                   \
            base->coll_##name = entry<Form<Choice, slot __VA_OPT__(, ) __VA_ARGS__>::call>;        \
        }                                                                                          \
    }

int enable_module(mca_coll_base_module_t* base, MPI_Comm comm)
{
    constexpr std::size_t first_slot = __COUNTER__ + 1;
    using In = const void*;
    using Out = void*;
    using Type = MPI_Datatype;
    OFFER(barrier, Blocking, Barrier)
    OFFER(ibarrier, Immediate, Barrier)
    OFFER(allreduce, Blocking, Allreduce, In, Out, int, Type, MPI_Op)
    OFFER(iallreduce, Immediate, ImmediateAllreduce, In, Out, int, Type, MPI_Op)
    OFFER(bcast, Blocking, Broadcast, Out, int, Type, int)
    OFFER(ibcast, Immediate, Broadcast, Out, int, Type, int)
    OFFER(reduce, Blocking, Reduce, In, Out, int, Type, MPI_Op, int)
    OFFER(ireduce, Immediate, Reduce, In, Out, int, Type, MPI_Op, int)
    OFFER(reduce_scatter_block, Blocking, ReduceScatter, In, Out, int, Type, MPI_Op)
    OFFER(ireduce_scatter_block, Immediate, ReduceScatter, In, Out, int, Type, MPI_Op)
    OFFER(allgather, Blocking, Exchange<FI_ALLGATHER>, In, int, Type, Out, int, Type)
    OFFER(iallgather, Immediate, Exchange<FI_ALLGATHER>, In, int, Type, Out, int, Type)
    OFFER(alltoall, Blocking, Exchange<FI_ALLTOALL>, In, int, Type, Out, int, Type)
    OFFER(ialltoall, Immediate, Exchange<FI_ALLTOALL>, In, int, Type, Out, int, Type)
    return OMPI_SUCCESS;
}

// ---- The component

void construct_module(opal_object_t* object)
{
    Module& module = Module::of(object);
    std::construct_at(&module.group);
    module.fallbacks = {};
    module.base.coll_module_enable = enable_module;
}

void destruct_module(opal_object_t* object)
{
    Module& module = Module::of(object);
    std::destroy_at(&module.group);
    for (Module::Fallback& fallback : module.fallbacks) {
        if (fallback.module)
            OBJ_RELEASE(fallback.module);
    }
}

OBJ_CLASS_INSTANCE(Module, mca_coll_base_module_t, construct_module, destruct_module);

mca_coll_base_module_t* query_communicator(MPI_Comm comm, int* priority)
{
    // Open MPI's own collectives can be revoked, and a group's cannot.
    if (!endpoint || tolerates_faults() || OMPI_COMM_IS_INTER(comm) || ompi_comm_size(comm) < 2)
        return nullptr;
    *priority = 80; // above tuned, han and cuda
    return reinterpret_cast<mca_coll_base_module_t*>(OBJ_NEW(Module));
}

} // namespace

extern "C" [[gnu::visibility(
    "default")]] constinit const mca_coll_base_component_t mca_coll_weft_component{
    coll_header,
    {},
    [](bool, bool) -> int { return endpoint ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE; },
    query_communicator};

} // namespace weft::ompi
