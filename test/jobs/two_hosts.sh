#!/usr/bin/env bash
# HPC Challenge and our MPI checks succeed with two ranks on each of two hosts, so that every
# endpoint uses shm and tcp at once. The hosts are namespaces, joined by a veth pair.
set -euo pipefail
self=$(realpath "$0")
. "$(dirname "$0")/hpcc_lib.sh"

PATH=$PATH:/usr/sbin:/sbin
need hpcc ip unshare nsenter
use_mpi "${1:-openmpi4}"

# The test starts again as the first host. All that it makes, processes too, ends with it.
if [[ ${2:-} != inside ]]; then
    isolate=(unshare --net --uts --mount --pid --mount-proc --kill-child)
    ((EUID == 0)) || isolate+=(--map-root-user)
    refusal=$("${isolate[@]}" ip link add type veth 2>&1) ||
        lacking "network namespaces cannot be made here: $refusal"
    TMPDIR=$scratch "${isolate[@]}" "$self" "$mpi" inside
    exit
fi

first=198.51.100.1 second=198.51.100.2
hosts=$first:2,$second:2
export WEFT_HOSTS=$TMPDIR WEFT_RSH=$jobs/enter_host.sh FI_WEFT_IFACE=wire

net=$WEFT_HOSTS/$second.net uts=$WEFT_HOSTS/$second.uts
touch "$net" "$uts"
unshare --net="$net" --uts="$uts" hostname second
ip link add wire type veth peer name wire netns "$net"
bring_up="ip link set lo up && ip link set wire up && ip address add dev wire"
sh -c "$bring_up $first/24"
"$WEFT_RSH" $second "$bring_up $second/24"

use_link shm
hpcc_job
expect_traffic 4 shm tcp

"$util/mpi.sh" "$mpi" compile -o mpi_checks "$top/test/mpi/mpi_checks.cc"
mpi_job 4 ./mpi_checks
expect_traffic 4 shm tcp
