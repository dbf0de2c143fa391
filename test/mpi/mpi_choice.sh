#!/usr/bin/env bash
# An MPI job gets weft only by naming it, and then its results are right with no further option.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

use_mpi "${1:-openmpi4}"
isolate "$mpi"
first=198.51.100.1 second=198.51.100.2
add_host second $first $second
compile mpi_extremes

unset FI_PROVIDER
launcher=$("$util/mpi.sh" "$mpi" find)
prefix=${launcher%/bin/*}

# launch HOST ARGUMENT...: rank 1 runs on that host. Unlike util/mpi.sh, this chooses no path.
launch() {
    local options
    case $mpi in
    openmpi*) options=(--oversubscribe --bind-to none --mca mpi_yield_when_idle 1 --host "$first,$1") ;;
    *) options=(-launcher fork -hosts localhost -iface wire -genv LD_LIBRARY_PATH "$prefix/lib") ;;
    esac
    job "$launcher" "${options[@]}" "${@:2}" -np 2 sh -c "exec ./mpi_extremes ${only:-} 2>>log"
    says "^${checks:-5} checks passed"
}

# launch_without_weft ARGUMENT...: an MPI on its own may get unsigned integers wrong.
launch_without_weft() {
    only=--signed checks=3 launch $first "$@"
    says 'registering provider: weft'
    [[ -z $("$util/scripts/traffic.sh" peers <log) ]] || die "the job has used weft unasked"
}

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_plm_rsh_agent=$WEFT_RSH PRTE_MCA_plm_ssh_agent=$WEFT_RSH

case $mpi in
openmpi4)
    # Debian turns off components that Open MPI's own defaults have on.
    export OMPI_MCA_mtl=ofi OMPI_MCA_btl=self,tcp,ofi OMPI_MCA_osc=^ucx
    launch_without_weft --mca btl self,tcp
    FI_PROVIDER=weft launch $second
    expect_traffic 2 tcp
    launch $first --mca opal_common_ofi_provider_include weft
    expect_traffic 2 shm
    ;;
openmpi5)
    export LD_LIBRARY_PATH=$prefix/lib
    launch_without_weft
    FI_PROVIDER=weft launch $second
    expect_traffic 4 tcp
    says 'link tcp: .* atomics=[1-9]'
    # From a file of Open MPI's, so that no variable tells.
    mkdir .openmpi
    printf '%s\n' 'mtl_ofi_provider_include = weft' 'osc_rdma_acc_use_amo = true' \
        >.openmpi/mca-params.conf
    HOME=$PWD launch $first
    expect_traffic 4 shm
    ;;
mpich5)
    export MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1
    FI_PROVIDER=^sockets launch_without_weft
    FI_PROVIDER=weft launch $first
    expect_traffic 2 shm
    ;;
intel)
    export I_MPI_ROOT=$prefix I_MPI_FABRICS=ofi I_MPI_PIN=0 I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1
    FI_PROVIDER=weft launch $first
    expect_traffic 2 shm
    ! grep ' link .* atomics=[1-9]' log || die "Intel MPI has been given atomics"
    # It looks for providers in one folder.
    mkdir providers
    ln -s "$prefix"/lib/*-fi.so "$FI_PROVIDER_PATH/libweft-fi.so" providers
    FI_PROVIDER_PATH=$PWD/providers launch_without_weft
    ;;
esac
