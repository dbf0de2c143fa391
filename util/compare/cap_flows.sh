#!/usr/bin/env bash
# Limits each connection that leaves by an interface, as clouds do: its ports choose one of 64
# classes, each with that rate. It is for a network namespace of its own. Needs tc and nft.
#
# Usage: util/compare/cap_flows.sh INTERFACE RATE
set -euo pipefail

interface=${1:?usage: cap_flows.sh INTERFACE RATE} rate=${2:?usage: cap_flows.sh INTERFACE RATE}
choices=
tc qdisc add dev "$interface" root handle 1: htb
for class in {0..63}; do
    tc class add dev "$interface" classid 1:$((100 + class)) htb rate "$rate" burst 256k quantum 65536
    choices+="$class : 1:$((100 + class)), "
done
nft "add table inet caps; add chain inet caps out { type filter hook postrouting priority 0; }
    add rule inet caps out meta priority set symhash mod 64 map { $choices}"
