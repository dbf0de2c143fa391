#!/usr/bin/env bash
# Installs what is missing, builds the plugin and Open MPI's components in build/, and runs
# fi_pingpong and an MPI job on them.
#
# Usage: util/demo.sh
set -euo pipefail
. "$(dirname "$0")/scripts/common.sh"

build=$top/build
export WEFT_BUILD=$build FI_PROVIDER=weft FI_PROVIDER_PATH=$build/prov/weft/.libs FI_WEFT_IFACE=lo
unset FI_WEFT_LINKS

# show TITLE COMMAND...: runs a job, and then tells from weft's counters what carried it.
show() {
    local log=$build/demo.log link endpoints messages bytes
    heading "$1"
    shift
    if ! FI_LOG_LEVEL=info timeout --foreground 300 "$@" 2>"$log"; then
        without_noise "$log" >&2
        die "the job failed; its whole log is in $log"
    fi
    "$util/scripts/traffic.sh" messages_sent bytes_sent <"$log" |
        while read -r link endpoints messages bytes; do
            printf -- '-> %-4s carried %d messages (%s) from %d endpoints\n' \
                "$link" "$messages" "$(numfmt --to=iec-i --suffix=B "$bytes")" "$endpoints"
        done
}

"$util/packages.sh" minimal

heading "Building the plugin in $build"
mkdir -p "$build"
"$util/mpi.sh" openmpi4 compile -o "$build/mpi_checks" "$top/test/mpi/mpi_checks.cc" &
"$util/scripts/build.sh" "$build" --without-verbs --disable-group --disable-programs CXXFLAGS=-O2 \
    -- prov/weft/libweft-fi.la all-local
wait $!

pingpong=("$util/scripts/pingpong.sh" -S 64 -I 10000)
mpi_job=("$util/mpi.sh" openmpi4 run -np 4 "$build/mpi_checks")

show "fi_pingpong" "${pingpong[@]}"
FI_WEFT_LINKS=tcp show "fi_pingpong with FI_WEFT_LINKS=tcp" "${pingpong[@]}"
show "An MPI job of 4 ranks" "${mpi_job[@]}"
FI_WEFT_LINKS=tcp show "The same job with FI_WEFT_LINKS=tcp" "${mpi_job[@]}"

heading "To run your own program on this build, which has shared memory and TCP but no RDMA"
cat <<END
export FI_PROVIDER=weft FI_PROVIDER_PATH=${FI_PROVIDER_PATH@Q}
export OMPI_MCA_opal_mca_base_component_path=${build@Q}/util/ompi/openmpi-4.1:SYSTEM_DEFAULT
mpirun -np 2 ./your_program
END
