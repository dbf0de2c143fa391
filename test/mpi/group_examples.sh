#!/usr/bin/env bash
# Each example of libweftgroup gives what it gives alone: on 1, 3 and 4 ranks, under mpirun and through
# the tracker, on each link.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

[[ -x $build/util/examples/agents ]] || lacking "the examples need FlatBuffers, Protobuf and zlib"
[[ -d /usr/share/datasets/fashion-mnist ]] || lacking "dataset-fashion-mnist is not installed"
isolate_on_loopback "$@"
export LD_LIBRARY_PATH=$build/util/group/.libs
port=29500
launchers=(mpi_job "job through_tracker")

# through_tracker RANKS PROGRAM
through_tracker() {
    local rank workers=()
    for ((rank = $1 - 1; rank >= 0; rank--)); do
        RANK=$rank WORLD_SIZE=$1 MASTER_ADDR=localhost MASTER_PORT=$port timeout 60 "$2" &
        workers+=($!)
    done
    for rank in "${workers[@]}"; do wait "$rank" || return; done
}

# check EXAMPLE PATTERN: runs it in every way. What it gives alone must match the pattern.
check() {
    local program=$build/util/examples/.libs/$1 alone ranks launcher link used
    use_mpi openmpi4
    job "$program"
    alone=$(<out)
    [[ $alone =~ $2 ]] || die "that does not match /$2/"
    for link in shm tcp; do
        # Without TCP, weft takes no port on which connections have lately closed.
        export FI_WEFT_LINKS=$link
        port=$((port + 1))
        for ranks in 1 3 4; do
            # Outside a soak the launchers take turns, and each still meets every count and link.
            launchers=("${launchers[1]}" "${launchers[0]}")
            for launcher in "${launchers[@]:0:$(sized 1 2)}"; do
                $launcher $ranks "$program"
                [[ $(<out) == "$alone" ]] || die "alone, $1 has given: $alone"
                used=$("$util/scripts/traffic.sh" bytes_sent <log | awk '$1 != "self" { print $1 }')
                ((ranks == 1)) || [[ $used == "$link" ]] || die "the traffic took '$used', not $link"
            done
        done
    done
}

# Guessing gives an accuracy of 0.1, and never saying "shirt" one of 0.9.
check training '^loss 0\.7[0-9]+, accuracy 0\.7'
check boosting '^loss 0\.2[0-9]+, accuracy 0\.91'
check agents '^total wealth 100000,'
check stencil '^hottest 5'
