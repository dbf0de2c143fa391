#!/usr/bin/env bash
# Compiles a program with one of the tested MPI libraries, or runs it there on weft. A job that
# cannot use weft fails instead of falling back. It stays on FI_WEFT_IFACE (default: lo).
#
# Usage: util/mpi.sh MPI compile COMPILER_ARGUMENT...
#        util/mpi.sh MPI run MPIRUN_ARGUMENT...
#        util/mpi.sh MPI find
#
# MPI is openmpi4 (Debian 12's), openmpi5, mpich5 or intel (conda-forge's; see conda.sh), or
# openmpi5-debian (see debian13.sh). Open MPI runs on weft's components, and as openmpi4-mtl or
# openmpi5-mtl on its own ofi mtl. WEFT_BUILD defaults to the folder in which demo.sh builds.
set -euo pipefail
. "$(dirname "$0")/scripts/common.sh"

(($# >= 2)) || die "usage: mpi.sh openmpi4|openmpi5|mpich5|intel compile|run|find [ARGUMENT...]"
mpi=$1 action=$2
shift 2

build=${WEFT_BUILD:-$top/build}
export FI_PROVIDER=weft
export FI_PROVIDER_PATH=${FI_PROVIDER_PATH:-$build/prov/weft/.libs}
export FI_WEFT_IFACE=${FI_WEFT_IFACE:-lo}

export OMPI_CXX=${CXX:-g++} MPICH_CXX=${CXX:-g++}
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_btl_tcp_if_include=$FI_WEFT_IFACE

origin="put micromamba on PATH and run util/scripts/conda.sh"
components=$build/util/ompi/openmpi
hydra=(-launcher fork -hosts localhost -iface "$FI_WEFT_IFACE")

case $mpi in
openmpi4 | openmpi4-mtl)
    origin="install openmpi-bin and libopenmpi-dev"
    compiler=mpicxx.openmpi
    launcher=(mpirun.openmpi)
    components=$components-4.1:$(echo /usr/lib/*/openmpi/lib/openmpi3)
    # weft declines its ofi btl, which crashes, so one-sided calls travel in messages.
    ofi=(--mca mtl_ofi_provider_include weft --mca osc pt2pt)
    export OMPI_MCA_oob_tcp_if_include=$FI_WEFT_IFACE
    # Unless told otherwise, mpirun does not start on a host that has no ssh.
    export OMPI_MCA_plm_rsh_agent=${WEFT_RSH:-false}
    ;;
openmpi5 | openmpi5-mtl | openmpi5-debian)
    compiler=$cache/openmpi5/bin/mpicxx
    # Version 5 kept the ABI of 4, so this moves Debian's MPI programs over as they are.
    launcher=("$cache/openmpi5/bin/mpirun" -x "LD_LIBRARY_PATH=$cache/openmpi5/lib")
    components=$components-5.0
    ofi=(--mca opal_common_ofi_provider_include weft --mca osc rdma --mca btl "self,ofi")
    if [[ $mpi == *-debian ]]; then
        launcher=("$util/scripts/debian13.sh" run
            env "LD_LIBRARY_PATH=/usr/lib/$(uname -m)-linux-gnu" mpirun.openmpi)
    else
        components+=:$cache/openmpi5/lib/openmpi # for its CUDA accelerator
    fi
    [[ $mpi == *-mtl || -d $cache/debian13 ]] ||
        die "$mpi needs Debian 13's headers: run util/scripts/debian13.sh unpack"
    # The launcher refuses lo, but on one host it makes no connection of its own.
    [[ $FI_WEFT_IFACE == lo ]] || export PRTE_MCA_prte_if_include=$FI_WEFT_IFACE
    export PRTE_MCA_plm_ssh_agent=${WEFT_RSH:-false}
    ;;
mpich5)
    compiler=$cache/mpich5/bin/mpicxx
    launcher=("$cache/mpich5/bin/mpiexec" "${hydra[@]}" -genv LD_LIBRARY_PATH "$cache/mpich5/lib")
    export MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1
    ;;
intel)
    # Its runtime comes without headers, but it has MPICH's ABI.
    compiler=$cache/mpich5/bin/mpicxx
    launcher=("$cache/intel/bin/mpiexec" "${hydra[@]}" -genv LD_LIBRARY_PATH "$cache/intel/lib")
    export I_MPI_ROOT=$cache/intel I_MPI_FABRICS=ofi I_MPI_OFI_PROVIDER=weft
    ;;
*) die "$mpi is not an MPI that this script knows; give openmpi4, openmpi5, mpich5 or intel" ;;
esac
case $mpi in
openmpi*-mtl) launcher+=(--oversubscribe --mca pml cm --mca mtl ofi "${ofi[@]}") ;;
openmpi*)
    launcher+=(--oversubscribe --mca pml weft)
    # Version 5 would apply the name without "opal" to PMIx too, which then warns of each file.
    export OMPI_MCA_opal_mca_base_component_path=$components
    ;;
esac

for program in "$compiler" "${launcher[0]}"; do
    command -v "$program" >/dev/null || die "$mpi is missing: $origin"
done

case $action in
compile) exec "$compiler" -std=c++20 -O2 -pthread -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX "$@" ;;
run) exec "${launcher[@]}" "$@" ;;
find) command -v "${launcher[0]}" ;;
*) die "$action is not an action; give compile, run or find" ;;
esac
