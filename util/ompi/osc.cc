// osc weft: MPI's windows on weft's RMA. Open MPI's own need a btl, or in 4.1 a single thread.
// Windows whose memory the ranks share are left to osc sm.

#include "accumulate.h"
#include "error.h"
#include "window.h"

namespace weft::ompi {
namespace {

// Each takes the arguments that MPI's call has before its request.

Held<Transfer> move_bytes(Transfer::Plan plan, const Data& target, int rank, MPI_Win win)
{
    const bool is_put = plan.kind == Transfer::Plan::put;
    const std::size_t size = (is_put ? plan.source : target).size();
    if (size > (is_put ? target : plan.result).size())
        throw Error{MPI_ERR_TRUNCATE};
    if (size == 0)
        return nullptr;
    if (!target.is_contiguous() && size == target.size())
        plan.strided = layout_of(target);
    if (!plan.strided.layout)
        plan.ranges = ranges_of(target, size);
    return Window::of(win).start(rank, std::move(plan));
}

Held<Transfer> start_put(const void* base, int count, MPI_Datatype type, int rank,
                         std::ptrdiff_t at, int target_count, MPI_Datatype target_type, MPI_Win win)
{
    return move_bytes({.kind = Transfer::Plan::put, .source = Data(base, count, type)},
                      Window::of(win).locate(rank, at, target_count, target_type), rank, win);
}

Held<Transfer> start_get(void* base, int count, MPI_Datatype type, int rank, std::ptrdiff_t at,
                         int target_count, MPI_Datatype target_type, MPI_Win win)
{
    return move_bytes({.kind = Transfer::Plan::get, .result = Data(base, count, type)},
                      Window::of(win).locate(rank, at, target_count, target_type), rank, win);
}

Held<Transfer> start_get_accumulate(const void* base, int count, MPI_Datatype type, void* result,
                                    int result_count, MPI_Datatype result_type, int rank,
                                    std::ptrdiff_t at, int target_count, MPI_Datatype target_type,
                                    MPI_Op op, MPI_Win win)
{
    Window& window = Window::of(win);
    return accumulate(window, rank,
                      {op == MPI_NO_OP ? Data{} : Data(base, count, type),
                       Data(result, result_count, result_type),
                       window.locate(rank, at, target_count, target_type), op});
}

Held<Transfer> start_accumulate(const void* base, int count, MPI_Datatype type, int rank,
                                std::ptrdiff_t at, int target_count, MPI_Datatype target_type,
                                MPI_Op op, MPI_Win win)
{
    if (op == MPI_NO_OP)
        throw Error{MPI_ERR_OP};
    return start_get_accumulate(base, count, type, nullptr, 0, MPI_BYTE, rank, at, target_count,
                                target_type, op, win);
}

Held<Transfer> start_fetch_and_op(const void* operand, void* result, MPI_Datatype type, int rank,
                                  std::ptrdiff_t at, MPI_Op op, MPI_Win win)
{
    return start_get_accumulate(operand, 1, type, result, 1, type, rank, at, 1, type, op, win);
}

Held<Transfer> start_swap(const void* operand, const void* comparand, void* result,
                          MPI_Datatype type, int rank, std::ptrdiff_t at, MPI_Win win)
{
    Window& window = Window::of(win);
    return accumulate(window, rank,
                      {Data(operand, 1, type), Data(result, 1, type),
                       window.locate(rank, at, 1, type), MPI_REPLACE, comparand});
}

// The two entry points of such a function.
template <auto start>
struct Forms;

template <class... Arguments, Held<Transfer> (*start)(Arguments...)>
struct Forms<start> {
    static void plain(Arguments... arguments) { start(arguments...); }

    static void with_request(Arguments... arguments, MPI_Request* request)
    {
        Held<Transfer> transfer = start(arguments...);
        *request = transfer ? transfer.release()->handle() : &ompi_request_empty;
    }
};

void free_window(MPI_Win win)
{
    const std::unique_ptr<Window> window{&Window::of(win)};
    window->fence(MPI_MODE_NOSUCCEED);
}

void offer_access(ompi_osc_base_module_t& module)
{
    module.osc_put = entry<Forms<start_put>::plain>;
    module.osc_rput = entry<Forms<start_put>::with_request>;
    module.osc_get = entry<Forms<start_get>::plain>;
    module.osc_rget = entry<Forms<start_get>::with_request>;
    module.osc_accumulate = entry<Forms<start_accumulate>::plain>;
    module.osc_raccumulate = entry<Forms<start_accumulate>::with_request>;
    module.osc_get_accumulate = entry<Forms<start_get_accumulate>::plain>;
    module.osc_rget_accumulate = entry<Forms<start_get_accumulate>::with_request>;
    module.osc_fetch_and_op = entry<Forms<start_fetch_and_op>::plain>;
    module.osc_compare_and_swap = entry<Forms<start_swap>::plain>;
}

void attach_memory(MPI_Win win, void* base, std::size_t size)
{
    if (win->w_flavor != MPI_WIN_FLAVOR_DYNAMIC)
        throw Error{MPI_ERR_RMA_FLAVOR};
    if (size > 0 && !Data(base, size, MPI_BYTE).is_in_host_memory())
        fail(MPI_ERR_RMA_ATTACH, "a dynamic window cannot be in device memory");
}

struct Synchronization {
    static void fence(int mode, MPI_Win win) { Window::of(win).fence(mode); }
    static void post(MPI_Group from, int mode, MPI_Win win) { Window::of(win).post(from, mode); }
    static void start(MPI_Group to, int mode, MPI_Win win)
    {
        Window::of(win).start_access(to, mode);
    }
    static void complete(MPI_Win win) { Window::of(win).complete(); }
    static void test(MPI_Win win, int* is_over) { *is_over = Window::of(win).test(); }
    static void wait(MPI_Win win)
    {
        while (!Window::of(win).test())
            continue;
    }
    static void lock(int kind, int rank, int mode, MPI_Win win)
    {
        Window::of(win).lock(rank, kind == MPI_LOCK_EXCLUSIVE, mode);
    }
    static void unlock(int rank, MPI_Win win) { Window::of(win).unlock(rank); }
    static void lock_all(int mode, MPI_Win win) { Window::of(win).lock_all(mode); }
    static void unlock_all(MPI_Win win) { Window::of(win).unlock_all(); }
    static void flush(int rank, MPI_Win win) { Window::of(win).flush(rank); }
    static void flush_all(MPI_Win win) { Window::of(win).flush_all(); }
    static void sync(MPI_Win)
    {
        opal_progress();
        opal_atomic_mb();
    }

    static void offer(ompi_osc_base_module_t& module)
    {
        module.osc_fence = entry<fence>;
        module.osc_post = entry<post>;
        module.osc_start = entry<start>;
        module.osc_complete = entry<complete>;
        module.osc_test = entry<test>;
        module.osc_wait = entry<wait>;
        module.osc_lock = entry<lock>;
        module.osc_unlock = entry<unlock>;
        module.osc_lock_all = entry<lock_all>;
        module.osc_unlock_all = entry<unlock_all>;
        module.osc_flush = module.osc_flush_local = entry<flush>;
        module.osc_flush_all = module.osc_flush_local_all = entry<flush_all>;
        module.osc_sync = entry<sync>;
    }
};

int start_osc(bool, bool)
{
    const char* pml = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (!endpoint && pml == std::string_view{"weft"})
        tell_user(
            "mca_osc_weft.so and mca_coll_weft.so must be links to mca_pml_weft.so, not copies");
    return endpoint ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

int stop_osc()
{
    return OMPI_SUCCESS;
}

int query_window(MPI_Win, void**, std::size_t, int, MPI_Comm comm, opal_info_t*, int flavor)
{
    if (!endpoint || flavor == MPI_WIN_FLAVOR_SHARED)
        return -1;
    const bool can_be_shared =
        flavor == MPI_WIN_FLAVOR_ALLOCATE && !ompi_group_have_remote_peers(comm->c_local_group);
    return can_be_shared ? 1 : 110; // Open MPI's own reach 101.
}

void create_window(MPI_Win win, void** base, std::size_t size, int unit, MPI_Comm comm,
                   opal_info_t* info, int flavor, int* model)
{
    auto* window = new Window{win, base, size, unit, comm, info, flavor};
    offer_access(*window);
    Synchronization::offer(*window);
    window->osc_win_attach = entry<attach_memory>;
    window->osc_win_detach = [](MPI_Win, const void*) -> int { return OMPI_SUCCESS; };
    window->osc_free = entry<free_window>;
    win->w_osc_module = window;
    *model = MPI_WIN_UNIFIED;
}

} // namespace

extern "C"
    [[gnu::visibility("default")]] constinit const ompi_osc_base_component_t mca_osc_weft_component{
        osc_header, {}, start_osc, query_window, entry<create_window>, stop_osc};

} // namespace weft::ompi
