#!/usr/bin/env bash
# Fetches from conda-forge the releases that Debian 12 lacks, into WEFT_CACHE (~/.cache/weft).
# Nothing ever activates these environments: activation may set FI_PROVIDER and MPI's options.
#
# Usage: util/scripts/conda.sh
set -euo pipefail
. "$(dirname "$0")/common.sh"

# environment NAME PACKAGE...
environment() {
    local prefix=$cache/$1
    shift
    # The stamp is written last, so an interrupted or outdated environment is made again.
    if [[ -f $prefix/weft-packages && $(<"$prefix/weft-packages") == "$*" ]]; then
        return
    fi
    if ! command -v micromamba >/dev/null; then
        [[ ${CI:-} != true ]] || die "micromamba is not on PATH"
        echo "micromamba is not on PATH, so the tests that need these will be skipped: $*"
        return
    fi
    heading "Installing $* into $prefix"
    rm -rf "$prefix"
    quietly micromamba create --yes --prefix "$prefix" --override-channels -c conda-forge "$@"
    echo "$*" >"$prefix/weft-packages"
}

environment openmpi5 openmpi=5 libfabric=2.6
environment mpich5 mpich=5 libfabric=2.6
environment intel impi_rt=2021.17
environment tidy clang-tools=22.1 clang-22
environment torch pytorch-cpu=2.14 numpy pip mypy ruff
