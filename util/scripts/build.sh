#!/usr/bin/env bash
# Builds weft out of tree and merged (see merge.sh), in silence unless that fails.
#
# Usage: util/scripts/build.sh FOLDER [CONFIGURE_OPTION...] [-- MAKE_ARGUMENT...]
set -euo pipefail
. "$(dirname "$0")/common.sh"

folder=${1:?usage: build.sh FOLDER [CONFIGURE_OPTION...] [-- MAKE_ARGUMENT...]}
shift
options=()
while (($# > 0)) && [[ $1 != -- ]]; do
    options+=("$1")
    shift
done

bootstrap
mkdir -p "$folder"
cd "$folder"
mapfile -t open_mpi_5 < <("$util/scripts/debian13.sh" flags)
quietly "$top/configure" "${open_mpi_5[@]}" "${options[@]}"
"$util/scripts/merge.sh" write
# Without huge pages, a compiler spends a fifth of its time on page faults.
GLIBC_TUNABLES=glibc.malloc.hugetlb=1 quietly make --silent V=1 LIBTOOLFLAGS=--silent -j"$(nproc)" "${@:2}"
