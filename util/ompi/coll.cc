// coll weft: hands weft the collectives at which it is faster, and the rest back to the module that
// Open MPI would have used. All members must choose alike, so a choice depends only on what MPI
// makes the same for all: the count, the datatype and the operation.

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
    MPI_Comm comm;
    // Each is joined at its first collective. Open MPI keeps no order between the two forms, and
    // MPIX_Comm_iagree and some programs rely on that.
    std::optional<Group> blocking_group;
    std::optional<Group> immediate_group;

    // What the communicator had before.
    struct Fallback {
        void (*function)();
        mca_coll_base_module_t* module;
    };
    std::array<Fallback, 8> fallbacks;

    static Module& of(void* base) { return *static_cast<Module*>(base); }

    Held<Collective> start(const CollectiveCall& call, Form form)
    {
        std::optional<Group>& group = form == Form::blocking ? blocking_group : immediate_group;
        if (!group) [[unlikely]]
            group.emplace(comm, form);
        return Collective::start(call, *group, comm);
    }

    [[gnu::always_inline]] int run(const CollectiveCall& call)
    {
        Awaited collective;
        if (!blocking_group || !blocking_group->try_post(call, collective))
            return run_as_request(call);
        endpoint->await(collective);
        return collective.error == 0 ? MPI_SUCCESS : error_class_of(collective.error);
    }

    [[gnu::noinline]] int run_as_request(CollectiveCall call)
    {
        return start(call, Form::blocking)->wait();
    }
};

// ---- Each collective describes its call, or gives nothing to leave it to Open MPI.

using Choice = std::optional<CollectiveCall>;

Choice choose_barrier(MPI_Comm)
{
    return CollectiveCall{FI_BARRIER};
}

// It takes those whose `count` elements have at least `least_size` bytes.
Choice choose_reduction(CollectiveCall call, std::size_t least_size, MPI_Op op)
{
    const auto datatype = fabric_datatype(call.type);
    const auto reduction = fabric_op(op);
    if (!datatype || !reduction || call.count * call.type->super.size < least_size)
        return std::nullopt;
    call.datatype = *datatype;
    call.op = *reduction;
    return call;
}

Choice choose_allreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op,
                        MPI_Comm)
{
    return choose_reduction({FI_ALLREDUCE, from, to, static_cast<std::size_t>(count), type}, 1, op);
}

Choice choose_immediate_allreduce(const void* from, void* to, int count, MPI_Datatype type,
                                  MPI_Op op, MPI_Comm comm)
{
    // Open MPI makes communicators with these. For MPI_Comm_idup it starts them as it makes
    // progress, so they fall among the program's collectives in a different order on each rank.
    if (count == 1 && type == MPI_INT && (op == MPI_MAX || op == MPI_MIN))
        return std::nullopt;
    return choose_allreduce(from, to, count, type, op, comm);
}

template <std::size_t least_size>
Choice choose_reduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op, int root,
                     MPI_Comm)
{
    return choose_reduction({FI_REDUCE, from, to, static_cast<std::size_t>(count), type, root},
                            least_size, op);
}

template <std::size_t least_size>
Choice choose_reduce_scatter(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op,
                             MPI_Comm)
{
    return choose_reduction({FI_REDUCE_SCATTER, from, to, static_cast<std::size_t>(count), type},
                            least_size, op);
}

// ---- Their entry points

// `choose` takes the call's arguments, and `slot` says which fallback is its own.
template <auto choose, std::size_t slot>
struct EntryPoints;

template <class... Arguments, Choice (*choose)(Arguments...), std::size_t slot>
struct EntryPoints<choose, slot> {
    [[gnu::flatten]] static int blocking(Arguments... arguments, mca_coll_base_module_t* base)
    {
        Module& module = Module::of(base);
        if (const Choice call = choose(arguments...))
            return module.run(*call);
        const auto [function, other] = std::get<slot>(module.fallbacks);
        return reinterpret_cast<decltype(&blocking)>(function)(arguments..., other);
    }

    static int immediate(Arguments... arguments, MPI_Request* request, mca_coll_base_module_t* base)
    {
        Module& module = Module::of(base);
        if (const Choice call = choose(arguments...)) {
            *request = module.start(*call, Form::immediate).release()->handle();
            return MPI_SUCCESS;
        }
        const auto [function, other] = std::get<slot>(module.fallbacks);
        return reinterpret_cast<decltype(&immediate)>(function)(arguments..., request, other);
    }
};

// Steps in for one function, if a module of lower priority has it to fall back on.
#define OFFER(slot, name, form, choose)                                                            \
    if (mca_coll_base_module_t* other = comm->c_coll->coll_##name##_module) {                      \
        OBJ_RETAIN(other);                                                                         \
        std::get<slot>(module.fallbacks) = {                                                       \
            reinterpret_cast<void (*)()>(comm->c_coll->coll_##name), other};                       \
        base->coll_##name = entry<EntryPoints<choose, slot>::form>;                                \
    }

// weft's collectives start with a round in which the members compare their arguments. Those that
// only move data never win that back against Open MPI's own on pml weft, and some reductions do
// only from a certain size.
int enable_module(mca_coll_base_module_t* base, MPI_Comm comm)
{
    constexpr std::size_t KiB = 1024;
    Module& module = Module::of(base);
    module.comm = comm;
    OFFER(0, barrier, blocking, choose_barrier)
    OFFER(1, ibarrier, immediate, choose_barrier)
    OFFER(2, allreduce, blocking, choose_allreduce)
    OFFER(3, iallreduce, immediate, choose_immediate_allreduce)
    OFFER(4, reduce, blocking, choose_reduce<512 * KiB>)
    OFFER(5, ireduce, immediate, choose_reduce<64 * KiB>)
    OFFER(6, reduce_scatter_block, blocking, choose_reduce_scatter<4 * KiB>)
    OFFER(7, ireduce_scatter_block, immediate, choose_reduce_scatter<1>)
    return OMPI_SUCCESS;
}

// ---- The component

void construct_module(opal_object_t* object)
{
    Module& module = Module::of(object);
    std::construct_at(&module.blocking_group);
    std::construct_at(&module.immediate_group);
    module.fallbacks = {};
    module.base.coll_module_enable = enable_module;
}

void destruct_module(opal_object_t* object)
{
    Module& module = Module::of(object);
    std::destroy_at(&module.blocking_group);
    std::destroy_at(&module.immediate_group);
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
