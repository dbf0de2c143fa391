#!/usr/bin/env bash
# weft_info and weft_stat show the paths between two hosts that have two wires.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need tc
isolate "$@"
first=198.51.100.1 second=198.51.100.2
add_host second $first $second
unset FI_WEFT_IFACE
ip link add spare type veth peer name spare netns "$WEFT_HOSTS/$second.net"

# set_up LAST_BYTE: prints the commands for one host. Both have a bridge with the same address.
set_up() {
    echo "ip address add 203.0.113.$1/24 dev spare && ip link set spare up &&
        ip link add bridge0 type bridge && ip address add 192.0.2.1/24 dev bridge0 && ip link set bridge0 up &&
        for wire in wire spare; do tc qdisc add dev \$wire root tbf rate 200mbit burst 64k latency 20ms; done"
}
sh -c "$(set_up 1)"
"$WEFT_RSH" $second "$(set_up 2)"

heading "weft_info"
"$WEFT_RSH" $second "weft_info --listen 7471" &>served &
eventually grep -q listening served
exits 0 weft_info --json --connect $second:7471
wait $!
json_shows '[.paths[] | select(.verdict == "ok") | [.name, .value]] | sort ==
    [["'$second'", "from wire '$first'"], ["203.0.113.2", "from spare 203.0.113.1"]]'
json_shows '.paths[] | select(.name == "192.0.2.1") | .reason == "this host has the same address"'

heading "weft_stat"
bench="weft_bench --tests bandwidth --rounds 10000 --turn 20s --timeout 120s --source any"
: >served
"$WEFT_RSH" $second "$bench --listen 7472 weft" &>served &
eventually grep -q listening served
$bench --connect $second:7472 weft &>/dev/null &
shows_both_paths() {
    weft_stat --json --interval 1ms |
        jq -e 'any(.endpoints[].peers[]; [.paths[] | select(.subflows > 0 and .bytes_per_second > 0)] | length == 2)' &&
        weft_stat --interval 1ms | grep -E '^ +203\.0\.113\.[12] > 203\.0\.113\.[12] +x[0-9]+ +[0-9.]+ .?B' &&
        weft_stat --prometheus | grep -E '^weft_peer_subflows\{.*,to="203\.0\.113\.[12]"\} [1-9]'
}
eventually shows_both_paths
