#!/usr/bin/env bash
# The Intel MPI Benchmarks IMB-MPI1, IMB-NBC and IMB-RMA run to the end on each link.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

use_mpi intel

# They check no results, so a few sizes and repetitions do. The atomics run only at size 4.
sized "0 4 4096 262144" "0 1 4 64 512 4096 16384 65536 262144 1048576 4194304" | tr ' ' '\n' >sizes

# benchmark SUITE RANKS: every benchmark that the suite announces must run, at every size.
benchmark() {
    mpi_job "$2" "$cache/intel/bin/IMB-$1" -msglen sizes -iter "$(sized 3 20)" -iter_policy off
    sed -nE '/^# List of Benchmarks/,/^#---/s/^# (\w+) *$/\1/p' out | sort >announced
    sed -nE 's/^# Benchmarking (\w+).*/\1/p' out | sort -u >started
    [[ -s announced ]] || die "IMB-$1 announced nothing"
    diff announced started || die "IMB-$1 did not run a benchmark"
    grep -q '^# All processes entering MPI_Finalize' out || die "IMB-$1 did not reach its end"
    if grep -iE 'time-out|out-of-mem|overflow' out; then
        die "IMB-$1 did not run a size"
    fi
}

for link in shm tcp; do
    use_link $link
    # On 4 ranks, the benchmarks begin with a group of 2.
    for ranks in $(sized 4 '2 4'); do
        for suite in MPI1 NBC RMA; do
            benchmark $suite "$ranks"
            expect_traffic "$ranks" $link
        done
        expect_rma "$(tail -n 1 sizes)" 0
    done
done
