#!/usr/bin/env bash
# Measures weft beside libfabric's providers and beside Open MPI's transports. "make compare" builds
# what this needs, and runs it. Writes the raw figures, tables.md and speed.svg to a folder.
#
# Usage, in a build folder: util/compare/compare.sh FOLDER [PART...]
#
#   headline    a few sizes, in many rounds
#   sizes       every power of two, one way and both ways, with reused and with fresh buffers
#   conditions  silent peers, FI_THREAD_SAFE, and MPICH
#   veth        the TCP rows of those three, between two network namespaces
#   crowd       8 ranks, with hpcc and with small allreduces
#
# WEFT_COMPARE_BRIEFLY=1 only shows that all of it runs.
set -euo pipefail
. "$(dirname "$0")/contestants.sh"

folder=${1:?usage: compare.sh FOLDER [PART...]}
shift
(($# > 0)) || set -- headline sizes conditions veth crowd
for part; do
    [[ $part =~ ^(headline|sizes|conditions|veth|crowd)$ ]] ||
        die "$part is not a part; give headline, sizes, conditions, veth or crowd"
done
for program in jq gnuplot hpcc; do
    command -v $program >/dev/null || die "$program is missing; util/packages.sh check installs it"
done

many=41 few=7 launches=5 all_sizes=1:64M order=1000 turn=4ms
if [[ ${WEFT_COMPARE_BRIEFLY:-} == 1 ]]; then
    many=1 few=1 launches=1 all_sizes=4:8 order=128 turn=100us
fi
mkdir -p "$folder"
folder=$(realpath "$folder")
# measure PART LINK NAME ARGUMENT...: leaves weft_bench's results, marked with the first two.
measure() {
    echo "$1: $2 $3" >&2
    bench --json --turn $turn "${@:4}" >"$scratch/results"
    jq --arg part "$1" --arg link "$2" '.method.fresh as $fresh |
        .results[] | . + {$part, $link, $fresh}' "$scratch/results" >"$folder/$1-$2-$3.json"
}

measure_headline() {
    local link floor
    for link in shm tcp; do
        contestants $link
        floor=floor:line
        [[ $link == shm ]] || floor=floor:socket
        measure headline $link all --rounds $many --tests latency,rate,bandwidth,duplex,fetch-add \
            --sizes 8,4k,64k,1M $floor "${providers[@]}" "${jobs[@]}"
    done
}

sweep=(--rounds "$few" --tests "latency,bandwidth,exchange,duplex" --sizes "$all_sizes")
measure_sizes() {
    local link
    for link in shm tcp; do
        contestants $link
        measure sizes $link reused "${sweep[@]}" "${providers[@]}" "${jobs[@]}"
        measure sizes $link fresh --fresh "${sweep[@]}" "${providers[@]}" "${jobs[@]}"
    done
}

measure_conditions() {
    local link weft ranks="-np 2 -bind-to $processor util/mpi_player_mpich5"
    for link in shm tcp; do
        contestants $link
        weft=${providers[-1]}
        measure silent $link peers --rounds $many --tests silent "$weft"
        measure passive $link add --rounds $many --tests fetch-add,passive "$weft"
        measure threading $link safe --rounds $many --tests latency,rate \
            "$weft" "$weft,threading=safe"
        measure mpich $link all --rounds $many --tests latency,bandwidth --sizes 8,4k,64k,1M \
            "job:$link=MPIR_CVAR_NOLOCAL=1 $(mpich $link) $ranks" \
            "job:weft=MPIR_CVAR_NOLOCAL=1 FI_WEFT_LINKS=$link $(mpich weft) $ranks"
    done
}

# across PART NAME ARGUMENT...: measures the providers, and then the jobs, between the two hosts.
across() {
    serve_providers
    measure "$1" veth "$2-direct" --connect "$server" "${@:3}" "${providers[@]}"
    wait $!
    measure "$1" veth "$2-jobs" --source "$first_host" "${@:3}" "${jobs[@]}"
}

measure_veth() (
    local ranks
    place_ranks veth "$folder" veth
    contestants tcp
    across headline all --rounds $many --tests latency,rate,bandwidth --sizes 8,1M
    across sizes reused "${sweep[@]}"
    across sizes fresh --fresh "${sweep[@]}"
    ranks=$(mpich_on_both_hosts "$WEFT_BUILD"/util/mpi_player_mpich5)
    measure mpich veth all --source "$first_host" --rounds $many --tests latency,bandwidth \
        --sizes 8,4k,64k,1M "job:tcp=MPIR_CVAR_NOLOCAL=1 $(mpich tcp) $ranks" \
        "job:weft=MPIR_CVAR_NOLOCAL=1 $(mpich weft) $ranks"
)

# in_crowd CONTESTANT: prints "TEST CONTESTANT NANOSECONDS" for each test.
in_crowd() {
    local start mpirun
    mpirun="$(open_mpi "$1" shm) --oversubscribe --bind-to none -np 8"
    launch "$mpirun" ./mpi_times allreduce:8 | awk -v who="$1" '{ print $1, who, $3 }'
    rm -f hpccoutf.txt
    start=$(date +%s%N)
    launch "$mpirun" hpcc >&2
    echo "hpcc $1 $(($(date +%s%N) - start))"
    grep -qx Success=1 hpccoutf.txt || die "hpcc did not succeed on $1"
}

measure_crowd() (
    echo "crowd: shm" >&2
    cd "$scratch"
    "$util/mpi.sh" openmpi5 compile -o mpi_times "$util/compare/mpi_times.cc"
    sed "s/@ORDER@/$order/; s/^2\( *columns\)/4\1/" "$top/test/mpi/hpccinf.txt.in" >hpccinf.txt
    for ((round = 0; round < launches; round++)); do
        lineup=(ob1 weft)
        ((round % 2 == 0)) || lineup=(weft ob1)
        for contestant in "${lineup[@]}"; do
            in_crowd "$contestant"
        done
    done >took
    jq -Rn '[inputs | split(" ")] | group_by(.[:2])[] | map(.[2] | tonumber) as $rounds | .[0] |
        {part: "crowd", link: "shm", test: .[0], contestant: "job:\(.[1])", unit: "ns", $rounds,
         median: ($rounds | sort[length / 2 | floor])}' took >"$folder/crowd.json"
)

# place_ranks has started this script again, for that part alone.
if [[ -v WEFT_HOSTS ]]; then
    measure_veth
    exit
fi

make_scratch
rm -f "$folder"/{{headline,sizes,silent,passive,threading,mpich}-*.json,crowd.json,tables.md,speed.svg}
for part; do
    "measure_$part"
done

cd "$folder"
jq --slurp --raw-output --from-file "$util/compare/tables.jq" ./*.json | tee tables.md
if [[ -f sizes-shm-reused.json ]]; then
    jq --raw-output '[.link, .test, (.contestant | sub(",.*"; "")), .size, .median] | @tsv' \
        sizes-{shm,tcp}-reused.json >"$scratch/points"
    gnuplot -e "points = '$scratch/points'" "$util/compare/plot.gnuplot" >speed.svg
fi
