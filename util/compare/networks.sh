#!/usr/bin/env bash
# Compares weft's bandwidth with that of libfabric's tcp provider on networks that one TCP flow cannot
# fill. The hosts are two namespaces, which vanish at the end. Needs root, tc and nft.
#
# Usage, in a build folder: util/compare/networks.sh [ROUNDS]
set -euo pipefail
. "$(dirname "$0")/../scripts/common.sh"

rounds=${1:-5}
[[ $rounds =~ ^[1-9][0-9]*$ ]] || die "usage: networks.sh [ROUNDS]"
(($$ == 1)) || exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$rounds"
mkdir -p /run/netns
mount -t tmpfs netns /run/netns
export FI_PROVIDER_PATH=$PWD/prov/weft/.libs FI_TCP_IFACE=wire0

on_both() {
    ip netns exec host1 "$@"
    ip netns exec host2 "$@"
}

# lay_wire NUMBER
lay_wire() {
    local host
    ip link add "wire$1" netns host1 type veth peer name "wire$1" netns host2
    for host in 1 2; do
        ip -netns host$host address add "10.0.$1.$host/24" dev "wire$1"
        ip -netns host$host link set "wire$1" up
    done
}

# wires RATE...
wires() {
    local number=0 rate
    for rate; do
        lay_wire $number
        on_both tc qdisc add dev wire$((number++)) root tbf rate "$rate" burst 256k latency 20ms
    done
}

# capped_flows RATE
capped_flows() {
    lay_wire 0
    on_both "$util/compare/cap_flows.sh" wire0 "$1"
}

# measure SIZES NETWORK...
measure() {
    local bench=(util/weft_bench --source any --timeout 60s)
    printf '\n== %s\n' "${*:2}"
    ip netns add host1
    ip netns add host2
    on_both ip link set lo up
    "${@:2}"
    sleep 1.5 # until the wires have a carrier
    ip netns exec host2 "${bench[@]}" --listen 7471 tcp weft &>/dev/null &
    sleep 0.5
    ip netns exec host1 "${bench[@]}" --connect 10.0.0.2:7471 --tests bandwidth --sizes "$1" \
        --rounds "$rounds" --turn 1s tcp weft
    wait
    ip -all netns delete
}

measure 16k,1M capped_flows 500mbit
measure 1M wires 1gbit 1gbit
measure 1M wires 1gbit 250mbit
