#!/usr/bin/env bash
# Inside the guest, puts a software RDMA device on each of net0 and net1, in place of those that are
# there. Ends with status 77, and changes nothing, if the kernel lacks the driver.
#
# Usage: guest_devices.sh rxe|siw
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
shopt -s nullglob

driver=${1:-}
if [[ -z ${WEFT_TEST_GUEST:-} || ! $driver =~ ^(rxe|siw)$ ]]; then
    echo "usage, under guest.sh only: guest_devices.sh rxe|siw" >&2
    exit 1
fi
if [[ $driver == siw && ! -d /sys/module/siw ]]; then
    echo "skipped: the guest's kernel has no siw; build siw.ko and name it in WEFT_GUEST_MODULES" >&2
    exit 77
fi
[[ ! -d /sys/class/infiniband/${driver}0 ]] || exit 0

commands=()
for device in /sys/class/infiniband/*; do
    commands+=("link delete ${device##*/}")
done
for number in 0 1; do
    commands+=("link add $driver$number type $driver netdev net$number")
done
printf '%s\n' "${commands[@]}" | rdma --batch -

for lifespan in /sys/class/infiniband/*/ports/1/hw_counters/lifespan; do
    echo 0 >"$lifespan" # Or else a reading of the counters may be 10 ms old.
done

# Siw has no counters. The hits of a probe stand in for them, and need no trace to be kept.
tracing=/sys/kernel/tracing
if [[ $driver == siw && ! -e $tracing/kprobe_events ]]; then
    mount -t tracefs -o mode=755 tracing $tracing
    echo 0 >$tracing/tracing_on
    echo 'p:siw_packets siw:siw_tcp_rx_data' >$tracing/kprobe_events
    echo 1 >$tracing/events/kprobes/siw_packets/enable
    chmod a+r $tracing/kprobe_profile
fi
