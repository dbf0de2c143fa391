// pml weft: MPI's point-to-point messages. It opens the endpoint for coll weft and osc weft too.

#include <climits>
#include <cstdlib>
#include <vector>

#include "buffer.h"
#include "communicator.h"
#include "elements.h"
#include "endpoint.h"
#include "error.h"
#include "fit.h"
#include "group.h"
#include "probe.h"
#include "receive.h"
#include "send.h"
#include "short_receive.h"
#include "variables.h"

namespace weft::ompi {

extern "C" [[gnu::visibility("default")]] const mca_pml_base_component_t mca_pml_weft_component;

namespace {

void add_processes(ompi_proc_t** processes, std::size_t count)
{
    if (mca_pml_base_pml_check_selected("weft", processes, count) != OMPI_SUCCESS)
        fail(OMPI_ERR_UNREACH, "not every rank has chosen weft; weft_run passes the choice to "
                               "other hosts, and so does mpirun -x FI_PROVIDER");
    if (!tolerates_faults() || count == 0)
        return;
    // Open MPI revokes and agrees through its btls, whichever pml it has.
    opal_bitmap_t reachable;
    OBJ_CONSTRUCT(&reachable, opal_bitmap_t);
    int result = opal_bitmap_init(&reachable, static_cast<int>(count));
    if (result == OMPI_SUCCESS)
        result = mca_bml.bml_add_procs(count, processes, &reachable);
    OBJ_DESTRUCT(&reachable);
    check_mpi(result);
}

int remove_processes(ompi_proc_t** processes, std::size_t count)
{
    return tolerates_faults() ? mca_bml.bml_del_procs(count, processes) : OMPI_SUCCESS;
}

#if OPAL_ENABLE_FT_MPI
void revoke(MPI_Comm comm, bool is_of_collectives_only)
{
    if (OMPI_COMM_IS_INTER(comm))
        revoke(comm->c_local_comm, is_of_collectives_only);
    comm->coll_revoked = true;
    comm->comm_revoked = comm->comm_revoked || !is_of_collectives_only;
    Communicator& communicator = Communicator::of(comm);
    communicator.revocation.begin(communicator.context(), is_of_collectives_only);
}
#endif

mca_pml_base_module_t make_pml_module()
{
    mca_pml_base_module_t module{};
    module.pml_add_procs = entry<add_processes>;
    module.pml_del_procs = remove_processes;
    module.pml_enable = [](bool) -> int { return OMPI_SUCCESS; };
    module.pml_progress = [] { return endpoint ? endpoint->progress() : 0; };
    module.pml_add_comm = entry<Communicator::attach>;
    module.pml_del_comm = entry<Communicator::detach>;
    module.pml_start = [](std::size_t count, MPI_Request* requests) {
        for (std::size_t index = 0; index < count; ++index) {
            if (requests[index] && requests[index]->req_type == OMPI_REQUEST_PML)
                requests[index]->req_start(1, &requests[index]);
        }
        return int{OMPI_SUCCESS};
    };
    module.pml_dump = [](MPI_Comm, int) -> int { return OMPI_ERR_NOT_IMPLEMENTED; };
    module.pml_max_contextid = Communicator::limit();
    module.pml_max_tag = INT_MAX;
#if OMPI_MAJOR_VERSION >= 5
    module.pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID;
#endif
#if OPAL_ENABLE_FT_MPI
    module.pml_revoke_comm = entry<revoke>;
#endif
    offer_sends(module);
    offer_receives(module);
    add_short_receives(module);
    offer_probes(module);
    return module;
}

// The launcher's fence in MPI_Finalize may wait for ever for a dead rank, on any pml. With fault
// tolerance, the survivors have been through a barrier of their own by then.
void skip_last_fence()
{
    constexpr const char* variable = "OMPI_MCA_async_mpi_finalize";
    if (std::getenv(variable))
        return;
    ompi_async_mpi_finalize = true;
    setenv(variable, "1", 0); // MPI_T_init_thread reads it afresh.
}

void open_endpoint(bool has_progress_threads, bool has_threads)
{
    if (const std::string reason = misfit(); !reason.empty())
        fail(MPI_ERR_OTHER, "weft's components decline: " + reason);
    if (tolerates_faults()) {
        check_mpi(mca_bml_base_init(has_progress_threads, has_threads));
        skip_last_fence();
    }
    learn_datatypes();
    endpoint = new Endpoint{look_for_accelerator() == "cuda"};
    register_counters(mca_pml_weft_component.pmlm_version);
}

// Open MPI calls this only if its parameter "pml" names weft.
mca_pml_base_module_t* start_pml(int* priority, bool has_progress_threads, bool has_threads)
{
    static mca_pml_base_module_t module;
    if (entry<open_endpoint>(has_progress_threads, has_threads) != MPI_SUCCESS)
        return nullptr;
    module = make_pml_module();
    *priority = 100;
    return &module;
}

int stop_pml()
{
    if (!endpoint)
        return OMPI_SUCCESS;
    remove_short_receives();
    Pool<Collective>::clear();
    free_spare_sends();
    free_spare_receives();
    delete std::exchange(endpoint, nullptr);
    return OMPI_SUCCESS;
}

} // namespace

constinit const mca_pml_base_component_t mca_pml_weft_component{
    pml_header, {}, start_pml, stop_pml};

} // namespace weft::ompi
