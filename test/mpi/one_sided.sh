#!/usr/bin/env bash
# Our checks of MPI's one-sided calls pass on each link, and weft's RMA and atomics carry them.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

use_mpi "${1:-openmpi5}"
[[ $mpi != openmpi5 ]] || isolate "$mpi"
compile mpi_one_sided

endpoints_per_rank=1
if [[ $mpi == openmpi5 ]]; then
    endpoints_per_rank=2 # one for messages, and one for windows
    ip link add wire type veth peer name loose_end
    ip address add dev wire 198.51.100.1/24
    ip link set wire up
    ip link set loose_end up

    # Between ranks of one host, Open MPI keeps locks and allocated windows in memory of its own.
    use_link shm
    mpi_job 2 ./mpi_one_sided
    expect_traffic 4 shm
    expect_windows create dynamic

    # So each rank gets a host name. They share one network, and are still neighbours to weft.
    for host in host{1..4}; do
        ln -s /proc/$$/ns/net "$WEFT_HOSTS/$host.net"
        touch "$WEFT_HOSTS/$host.uts"
        unshare --uts="$WEFT_HOSTS/$host.uts" hostname "$host"
        hosts+=${hosts:+,}$host
    done
fi

check() {
    local link=$1 ranks=$2
    mpi_job "$ranks" ./mpi_one_sided "${@:3}"
    expect_traffic $((ranks * endpoints_per_rank)) "$link"
    expect_windows create allocate dynamic
}
in_each_setup check

if [[ $mpi == mpich5 ]]; then
    echo "With an endpoint for each window, on a shared transmit context:"
    use_link shm
    MPIR_CVAR_CH4_OFI_ENABLE_SHARED_CONTEXTS=1 mpi_job 2 ./mpi_one_sided
    expect_windows create allocate dynamic
fi
