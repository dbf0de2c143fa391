#!/bin/bash
# weft_bench does what its manual says. Nothing here depends on how fast anything is.
set -euo pipefail
. "$(dirname "$0")/../../util/scripts/common.sh"

bench=$WEFT_BUILD/util/weft_bench
brief=(--rounds 2 --turn 200us)
weft_on_tcp=weft,FI_WEFT_LINKS=tcp

(($(nproc) >= 2)) || lacking "weft_bench needs two CPUs"

scratch=$(mktemp -d)
trap 'jobs -p | xargs -r kill; rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "FAIL: $1"
    tail -n 40 ./*
    exit 1
}

# contains FILE PATTERN
contains() {
    grep -Eq -- "$2" "$1" || fail "$1 lacks /$2/"
}

# exits STATUS ARGUMENT...: leaves the output in the files out and err.
exits() {
    local expected=$1 status=0
    shift
    "$bench" "$@" >out 2>err || status=$?
    ((status == expected)) || fail "status $status, not $expected, from: $*"
}

# refuses PATTERN ARGUMENT...
refuses() {
    exits 2 "${@:2}"
    contains err "$1"
}

# json_shows FILTER
json_shows() {
    jq -e "$1" out >/dev/null || fail "the JSON does not show $1"
}

# job_exits STATUS PID
job_exits() {
    local status=0
    wait "$2" || status=$?
    ((status == $1)) || fail "status $status, not $1, from a job in the background"
}

# eventually_contains FILE PATTERN
eventually_contains() {
    for _ in {1..400}; do
        grep -Eqs -- "$2" "$1" && return
        sleep 0.05
    done
    fail "$1 never held /$2/"
}

# start_server ARGUMENT...: sets $server to its process id, and $port.
start_server() {
    rm -f server.err
    "$bench" --listen 127.0.0.1:0 "$@" 2>server.err &
    server=$!
    eventually_contains server.err 'listening on'
    port=$(sed -n 's/.*listening on 127.0.0.1://p' server.err)
}

# start_long_run ARGUMENT...: sets $run and $workers to process ids, once the turns have begun.
start_long_run() {
    rm -f out
    "$bench" --rounds 100k "$@" weft >out 2>err &
    run=$!
    eventually_contains out 'provider weft'
    mapfile -t workers < <(pgrep -P "$run")
}

test_table() {
    exits 0 "${brief[@]}" --floors weft "$weft_on_tcp"
    contains out 'on libfabric [0-9]+\.[0-9]+'
    contains out '8 B  weft +[0-9.]+ .?s +[0-9.]+ .?s$'
    contains out "8 B  $weft_on_tcp .* M/s .*x (faster|slower) than weft"
    contains out '1 MiB  floor:memcpy .* GB/s'
    contains out '8 B  floor:line '
    contains out '8 B  floor:socket '
}

test_json() {
    exits 0 "${brief[@]}" --json --tests latency --sizes '0:2,1.5 KiB' \
        floor:socket weft $'weft,NOTE="\e\xff,b' --baseline weft
    json_shows '[.results[] | select(.contestant == "weft").size] == [0, 1, 2, 1536]'
    json_shows 'all(.results[]; .median > 0 and .unit == "ns" and (.rounds | length) == 2)'
    json_shows '[.results[-3:][].speedup.baseline] == [null, null, "weft"]'
    json_shows '.contestants[2].environment.NOTE == "\"\u001b\ufffd,b"'
}

test_settings_reach_only_their_contestant() {
    FI_LOG_LEVEL=info FI_LOG_PROV=weft exits 0 "${brief[@]}" --tests rate "$weft_on_tcp" weft
    for link in shm tcp; do
        [[ $(grep -c "link $link: .*messages_sent=[1-9]" err) == 2 ]] ||
            fail "not exactly two endpoints used $link"
    done
}

test_every_byte_of_header_and_payload() {
    for matching in masked exact untagged; do
        exits 0 "${brief[@]}" --json --check --header 24 --sizes 0,1001,300k --window 4 \
            --tests latency,bandwidth --matching "$matching" --threading safe weft "$weft_on_tcp"
        json_shows '(.results | length) == 12 and all(.results[]; .header == 24)'
    done
}

test_both_ways_with_fresh_buffers() {
    exits 0 "${brief[@]}" --json --fresh --tests exchange,duplex --sizes 0,300k --window 4 \
        weft "$weft_on_tcp,threading=safe"
    json_shows '.method.fresh and [.results[].window] == [1, 1, 1, 1, 4, 4, 4, 4]'
    json_shows '.contestants[1].environment == {FI_WEFT_LINKS: "tcp"}'
}

test_silent_peers_are_connected() {
    FI_LOG_LEVEL=info FI_LOG_PROV=weft exits 0 "${brief[@]}" --tests silent --silent 6 weft
    contains out '8 B  weft beside 6 silent peers .*x (faster|slower) than empty'
    [[ $(grep -c 'link shm: peers=7 ' err) == 2 ]] || fail "the two sides did not have 7 peers each"
}

test_one_sided_table() {
    exits 0 "${brief[@]}" --tests bandwidth,put,get,fetch-add weft "$weft_on_tcp"
    contains out '1 MiB  weft .* GB/s  [0-9.]+% of bandwidth \([0-9.]+ to [0-9.]+\)$'
    contains out "1 MiB  $weft_on_tcp .*% of bandwidth .*x (faster|slower) than weft"
    contains out "8 B  $weft_on_tcp .* .?s .*x (faster|slower) than weft"
}

test_share_is_the_median_of_ratios_by_round() {
    exits 0 --rounds 3 --turn 200us --json --tests put,bandwidth,get --sizes 8,64k \
        weft "$weft_on_tcp"
    json_shows '[.results[] | select(.contestant == "weft") | [.test, .size, .share.of]] == [
        ["put", 8, "bandwidth"], ["put", 65536, "bandwidth"], ["bandwidth", 8, null],
        ["bandwidth", 65536, null], ["get", 8, "bandwidth"], ["get", 65536, "bandwidth"]]'
    # shellcheck disable=SC2016 # The variables are jq's.
    json_shows '[.results | group_by([.contestant, .size])[] | sort_by(.test) |
        .[0].rounds as $messages | .[1:][] |
        ([[.rounds, $messages] | transpose[] | .[0] / .[1]] | sort[1]) / .share.median] |
        length == 8 and all(. > 0.999999 and . < 1.000001)'
}

test_every_byte_of_puts_and_gets() {
    for header in 0 24; do
        exits 0 "${brief[@]}" --json --check --header "$header" --sizes 0,1001,300k --window 4 \
            --tests put,get,fetch-add,passive weft "$weft_on_tcp"
        json_shows "[.results[] | select(.contestant == \"weft\") | [.size, .header, .window]] ==
            [(1, 2) as \$_ | (0, 1001, 307200) | [., $header, 4]] + [[8, 0, 1], [8, 0, 1]]"
        json_shows '(.results | length) == 16 and all(.results[]; has("share") | not)'
    done
}

test_lacking_a_test_spoils_no_other() {
    # libfabric's own RDM endpoint over TCP has no atomics. In 1.17 it was called net.
    # That one leaks inside libfabric.
    local -x ASAN_OPTIONS=detect_leaks=0 FI_NET_IFACE=lo FI_TCP_IFACE=lo
    local plain=tcp
    exits 0 --version
    if grep -q 'libfabric 1\.17$' out; then plain=net; fi
    exits 0 "${brief[@]}" --json --tests latency,fetch-add,put --sizes 8 "$plain" weft
    json_shows "[.contestants[] | [.provider, .lacks]] ==
        [[\"$plain\", [\"fetch-add\"]], [\"weft\", []]]"
    json_shows '[.results[] | [.test, has("speedup")]] == [["latency", false], ["latency", true],
        ["fetch-add", false], ["put", false], ["put", true]]'
    exits 0 "${brief[@]}" --tests fetch-add,contexts "$plain"
    contains out "8 B  $plain on 2 threads +- +-  lacks contexts$"
    contains out "8 B  $plain +- +-  lacks fetch-add$"
}

test_queue_depths() {
    exits 0 "${brief[@]}" --json --tests latency --posted 1k --unexpected 10,1k weft
    json_shows '[.results[] | [.queue, .depth, .speedup.baseline]] == [["empty", 0, null],
        ["posted", 1000, "weft"], ["unexpected", 10, "weft"], ["unexpected", 1000, "weft"]]'
}

test_address_vectors() {
    exits 0 "${brief[@]}" --json --tests insert,insertsym,crowd --peers 63,20k weft
    json_shows '[.results[] | [.test, .peers, .speedup.baseline]] == [["insert", 63, null],
        ["insert", 20000, null], ["insertsym", 63, null], ["insertsym", 20000, null],
        ["crowd", 0, null], ["crowd", 63, "weft"], ["crowd", 20000, "weft"]]'
    json_shows '.results[1].resident_bytes > 1'
}

test_contexts_and_the_table_of_crowds() {
    exits 0 "${brief[@]}" --check --tests contexts,insert,crowd --peers 100 --sizes 8,300k \
        --window 4 weft
    contains out '300 KiB  weft on 2 threads .* M/s .*x (faster|slower) than one thread'
    contains out '100  weft .* in all, -?[0-9.]+ B each$'
    contains out '8 B  weft behind 100 peers .*x (faster|slower) than empty'
}

test_collectives_and_strided_messages() {
    exits 0 "${brief[@]}" --json --sizes 5,40k \
        --tests barrier,broadcast,allreduce,allgather,alltoall,strided weft "$weft_on_tcp"
    json_shows '[.results[] | select(.median > 0)] | length == 22'
    refuses 'strided takes sizes up to 1 MiB' --tests strided --sizes 2M weft
}

test_client_and_server() {
    start_server weft "$weft_on_tcp"
    echo 'GET / HTTP/1.0' >"/dev/tcp/127.0.0.1/$port"
    refuses 'server was started for "weft weft"' --connect "127.0.0.1:$port" weft
    exits 0 "${brief[@]}" --json --connect "127.0.0.1:$port" weft "$weft_on_tcp"
    json_shows '(.results | length) == 6'
    job_exits 0 "$server"
    contains server.err 'refused a connection: .* control protocol'
}

test_one_sided_client_and_server() {
    start_server "$weft_on_tcp"
    exits 0 "${brief[@]}" --json --connect "127.0.0.1:$port" --tests put,get,fetch-add "$weft_on_tcp"
    json_shows '[.results[].test] == ["put", "get", "fetch-add"]'
    job_exits 0 "$server"
}

test_dead_worker() {
    start_long_run
    kill -KILL "${workers[1]}"
    job_exits 1 "$run"
    contains err '^weft_bench: weft: 8 B latency: '
}

test_stuck_worker() {
    start_long_run --timeout 2s
    kill -STOP "${workers[1]}"
    job_exits 1 "$run"
    contains err 'not finished after 2.00 s'
    ! kill -0 "${workers[@]}" 2>/dev/null || fail "a worker outlived the run"
}

test_stuck_client() {
    start_server --timeout 2s weft
    start_long_run --connect "127.0.0.1:$port"
    kill -STOP "$run"
    job_exits 1 "$server"
    contains server.err 'silent for 2.00 s|no answer in time'
    kill -CONT "$run"
    job_exits 1 "$run"
}

test_bad_arguments() {
    refuses 'name a provider'
    refuses '--sizes: "3x" is not a size' --sizes 8,3x weft
    refuses '"1M:8" runs backwards' --sizes 1M:8 weft
    refuses '"2G" is above the limit of 1 GiB' --sizes 2G weft
    refuses '--window: "0" is not between' --window 0 weft
    refuses '--tests: "speed" is not one of: latency' --tests speed weft
    refuses '--baseline: "shm" is not one of: weft' --baseline shm weft
    refuses '"weft,tcp" is not a contestant' weft,tcp
    refuses '"floor:\\x1b" is not a floor' $'floor:\e'
    refuses '"localhost" does not end in a port' --connect localhost weft
    refuses 'need tags' --posted 10 --matching untagged weft
    refuses '--peers applies to' --peers 10 weft
    refuses '--silent applies to' --silent 10 weft
    refuses '"any" is not one of: domain' weft,threading=any
    refuses '"job:mpi" has no command' job:mpi
    exits 1 job:mpi=true
    contains err 'job:mpi: its command did not start two ranks'
    refuses '--fast' --fast weft
    refuses 'ends in .svg' --plot speed.png weft
    exits 1 --plot /nowhere/speed.svg weft
    contains err 'cannot write /nowhere/speed.svg'
    exits 3 woof
    contains err 'has no provider "woof"'
}

test_csv_and_plot() {
    local odd='weft,FI_WEFT_KEY=hush,NOTE=<a "b">'
    exits 0 "${brief[@]}" --tests latency,bandwidth --sizes 8,4k --csv --plot plot.svg weft "$odd"
    (($(wc -l <out) == 9)) || fail "the CSV has no line for each result"
    contains out '^test,contestant,size,.*,median,p99,baseline,speedup,'
    contains out '^bandwidth,"weft,FI_WEFT_KEY=...,NOTE=<a ""b"">",4096,0,64,empty,0,0,[0-9],GB/s,[0-9.]+,[0-9.]+,"weft",[0-9.]+,'
    (($(grep -c '<polyline' plot.svg) == 4)) || fail "the plot has no curve for each test and contestant"
    contains plot.svg ',NOTE=&lt;a "b"&gt;</text>'
    ! grep -E $'nan|inf|\e|hush' plot.svg out err || fail "a figure is no number, or a colour or a key shows"
}

# These start no workers, and mostly wait for libfabric to load. All others need both CPUs.
light=(test_bad_arguments)
(
    mkdir .light
    cd .light
    for name in "${light[@]}"; do
        echo "$name"
        "$name"
    done
) &
light_tests=$!
for name in $(compgen -A function test_); do
    [[ " ${light[*]} " != *" $name "* ]] || continue
    echo "$name"
    "$name"
done
wait "$light_tests"
