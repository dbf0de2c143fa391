#!/usr/bin/env bash
# The comparison with other providers and MPI transports runs, and reports. No figure is judged.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need jq gnuplot hpcc
use_mpi openmpi5
(($(nproc) >= 2)) || lacking "weft_bench needs two CPUs"
unset MAKEFLAGS

read -ra parts <<<"$(sized sizes 'headline sizes conditions veth crowd')"
players=(util/mpi_player_openmpi5)
[[ ${#parts[@]} == 1 ]] || players+=(util/mpi_player_mpich5)
quietly make -C "$build" "${players[@]}"
(cd "$build" && WEFT_COMPARE_BRIEFLY=1 "$util/compare/compare.sh" "$scratch/out" "${parts[@]}")

if soaking && [[ -f $build/util/torch/_C.la ]]; then
    (cd "$build" && WEFT_COMPARE_BRIEFLY=1 "$util/compare/pytorch.sh" veth 1) | grep 'x gloo'
fi

ratios='[0-9.]+x to [0-9.]+x'
[[ $(grep -cE "^\| (Local|TCP), .* \| $ratios \|.*\| $ratios \|" out/tables.md) == 16 ]] ||
    die "the table of sizes is not whole"
for contestant in sm2 'Open MPI on ucx' 'Open MPI on weft'; do
    grep -q ">$contestant<" out/speed.svg || die "the plot lacks $contestant"
done
[[ ${#parts[@]} == 1 ]] || [[ $(grep -c '^|---' out/tables.md) == 6 ]] || die "a table is missing"
