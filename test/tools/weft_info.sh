#!/usr/bin/env bash
# weft_info names the cause of each thing that a new user gets wrong.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need nft
isolate "$@"
first=198.51.100.1 second=198.51.100.2
add_host second $first $second
ip link add spare type veth peer name idle
ip link set idle up
unset FI_WEFT_IFACE

# finding SECTION NAME FILTER
finding() {
    json_shows "[.$1[] | select(.name == \"$2\")][0] | $3"
}

heading "A host that is in order"
exits 0 weft_info --json
json_shows '[.links[] | select(.verdict == "ok") | .name] == ["shm", "tcp"]'
json_shows '.interfaces[0] | .name == "wire" and .value == "'$first'" and .verdict == "ok"'
finding links verbs '.verdict == "left out" and .reason != ""'
finding interfaces spare '.reason == "it is down"'
finding interfaces idle '.reason | test("no address")'
finding libfabric plugin '.value | endswith("/libweft-fi.so")'
finding libfabric endpoint '.verdict == "ok"'
finding settings FI_WEFT_TIMEOUT '.value == "30" and .reason == "default"'
finding locality host '.value | test("cores [1-9]")'

heading "The command line that it gives runs a job on weft"
use_mpi openmpi4
command=$(jq -r '.mpi[] | select(.name | startswith("Open MPI 4")) | .value' out)
[[ $command == */weft_run\ * ]] || die "it does not advise weft_run: $command"
compile mpi_checks
OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_agent=false \
    job env -u FI_PROVIDER -u FI_PROVIDER_PATH sh -c "${command% -np*} --oversubscribe -np 2 sh -c 'exec ./mpi_checks 2>>log'"
expect_traffic 2 shm

heading "Settings and limits"
FI_WEFT_LINKS='TCP, shm' FI_WEFT_KEY=hush FI_WEFT_TIMOUT=5 FI_WEFT_INTERFACE=wire WEFT_KEY=hush \
    exits 0 prlimit --nofile=256: weft_info --json
json_shows '[.links[].name] == ["tcp", "shm", "verbs"]'
finding settings FI_WEFT_LINKS '.reason == "environment"'
finding settings FI_WEFT_TIMOUT '.fix == "did you mean FI_WEFT_TIMEOUT?"'
finding settings FI_WEFT_INTERFACE '.fix == "did you mean FI_WEFT_IFACE?"'
finding settings WEFT_KEY '.fix == "did you mean FI_WEFT_KEY?"'
finding limits descriptors '.verdict == "warning" and (.fix | test("ulimit -n|nofile"))'
! grep hush out || die "a key is shown"
FI_WEFT_TIMEOUT=$'soon\e[2J' FI_PROVIDER=tcp exits 1 weft_info
says 'endpoint +error +none can open'
says 'FI_WEFT_TIMEOUT +error .*is not a time'
says 'FI_PROVIDER +error +tcp \(it hides weft'
! grep $'\e' out || die "there is an escape sequence off a terminal"
on_terminal weft_info
says $'\e\\[32mok'

heading "A mistyped interface"
FI_WEFT_IFACE=wrie exits 1 weft_info
says 'wrie +error +FI_WEFT_IFACE names it'
says 'did you mean wire\?'

heading "A port that is taken"
weft_info --listen 7470 &>served &
eventually grep -q listening served
FI_WEFT_PORTS=7470 exits 1 weft_info --json
finding libfabric endpoint '.verdict == "error" and (.reason | test("7470")) and (.fix | test("FI_WEFT_PORTS"))'
kill $!

heading "A plugin that is not found, or does not load"
FI_PROVIDER_PATH=/nowhere exits 3 weft_info
says 'finds no libweft-fi.so in /nowhere'
says "export FI_PROVIDER_PATH=$(realpath "$FI_PROVIDER_PATH")"
head -c 1000 /dev/zero >libweft-fi.so
FI_PROVIDER_PATH=$PWD exits 3 weft_info
says 'invalid ELF header'
if [[ -f $cache/intel/lib/libfabric.so.1 ]]; then
    FI_PROVIDER_PATH=$cache/intel/lib:$FI_PROVIDER_PATH LD_LIBRARY_PATH=$cache/intel/lib exits 3 weft_info
    says 'is not in the first folder of FI_PROVIDER_PATH'
    says 'fix +start the job with weft_run'
else
    echo "Intel MPI is not installed, so its search path is not tried"
fi

heading Hints
exits 0 weft_info --hint 'caps = Tagged|FI_RMA' --hint type=rdm --hint 'domain_attr->threading=domain'
exits 0 weft_info --hint mode=0 --hint mr_mode=local,virt_addr --hint resource_mgmt=FI_RM_ENABLED --hint comp_order=none
exits 1 weft_info --json --hint caps=tagged,hmem --hint inject_size=8k --hint tx_attr.size=64
json_shows '[.hints[].verdict] == ["error", "error", "ok"]'
json_shows '(.hints[0].reason | test("asked for FI_HMEM")) and (.hints[1].reason | test("at most 4096"))'
exits 1 weft_info --hint caps=rma --hint type=dgram
says 'all together +error .*FI_RMA'
exits 2 weft_info --hint injekt_size=1
says 'did you mean inject_size'
exits 2 weft_info --hint caps=telepathy
says 'not one of:.* FI_TAGGED'

# between STATUS SETTING...: the second host listens, with those settings.
between() {
    local status=0
    : >served
    "$WEFT_RSH" $second "env ${*:2} weft_info --timeout 700ms --listen 7471" &>served &
    eventually grep -q listening served
    echo "GET /" >/dev/tcp/$second/7471 # which does not use it up
    exits "$1" weft_info --timeout 700ms --connect $second:7471
    wait $! || status=$?
    ((status == $1)) || die "the listener has ended with $status: $(<served)"
}

heading "Two hosts"
between 0
says 'tcp +ok'
says 'shm +left out +the two differ'
between 1 FI_WEFT_LINKS=shm
says 'tcp +left out +there: FI_WEFT_LINKS'

heading "A wrong key"
FI_WEFT_KEY=one between 1 FI_WEFT_KEY=other
says 'tcp +error .*does not admit'
says 'fix +give both sides the same FI_WEFT_KEY'

heading "A blocked port"
nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }
     add chain inet wall out { type filter hook output priority 0; }
     add rule inet wall in tcp dport 50000 drop; add rule inet wall out tcp dport { 50000, 7472 } drop'
FI_WEFT_PORTS=50000 between 1 FI_WEFT_PORTS=50000
says "tcp +error .*cannot be reached.*$second:50000"
says 'fix +a firewall may block the port'
exits 1 weft_info --timeout 100ms --connect $second:7472
says 'no answer in time.*firewall'
