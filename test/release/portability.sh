#!/usr/bin/env bash
# weft builds in each way that the README and its packagers use, and then works. Each takes minutes.
#
# Usage: portability.sh [home|clone|clang|aarch64|distcheck]...
#
# WEFT_FABRIC_HEADERS names a folder with the rdma/ of libfabric 2.x for clang's build. conda-forge
# has only the library.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

(($# > 0)) || only_in_full_run "it makes five builds"
(($# > 0)) || set -- home clone clang aarch64 distcheck
unset MAKEFLAGS FI_PROVIDER FI_PROVIDER_PATH
use_mpi openmpi4
compile mpi_checks

# readme TITLE: prints the commands that follow those words.
readme() {
    awk -v title="$1" 'index($0, title) == 1 { found = 1 }
        found && /^    / { print; seen = 1 } seen && /^$/ { exit }' "$top/README.md"
}

# follow_readme FOLDER TITLE...: in a home of its own, and with no root.
follow_readme() {
    local title user=() home=$scratch/$way
    cp mpi_checks "$1/your_program"
    if ((EUID == 0)); then
        chmod 755 "$scratch"
        chown -R 65534:65534 "$home"
        user=(setpriv --reuid=65534 --regid=65534 --clear-groups)
    fi
    for title in "${@:2}"; do readme "$title"; done | sed 's/-np 4/--oversubscribe --mca plm_rsh_agent false -np 2/' >"$1/commands"
    (cd "$1" && FI_LOG_LEVEL=info HOME=$home "${user[@]}" bash -e commands) >out 2>log
    grep -q " $home/.local/lib/libfabric/libweft-fi.so" out || die "weft_info did not find the plugin"
    grep -q ' link shm: peers=1 ' log || die "the job did not run on weft"
}

for way; do
    heading "$way"
    mkdir "$way"
    case $way in
    home)
        "$util/scripts/build.sh" packer -- dist # This build's sources may be merged.
        tar -C home -xf packer/weft-*.tar.gz --strip-components=1
        follow_readme home "Without root"
        ;;
    clone)
        checkout=$(git -C "$top" rev-parse --show-toplevel) || { echo "left out: this is no checkout" && continue; }
        git clone --quiet "file://$checkout" clone/weft
        (cd clone/weft && quietly autoreconf --install)
        need micromamba
        follow_readme clone/weft "If the libraries" "Without root"
        ;;
    clang)
        use_libfabric conda
        [[ -n ${WEFT_FABRIC_HEADERS:-} ]] || echo "left out: the headers of 2.x need WEFT_FABRIC_HEADERS"
        "$util/scripts/build.sh" clang --enable-werror CXX=clang++ \
            "FABRIC_CFLAGS=-I${WEFT_FABRIC_HEADERS:-/usr/include}" \
            "FABRIC_LIBS=-L$cache/openmpi5/lib -l:libfabric.so.1" "LDFLAGS=-Wl,-rpath-link,$cache/openmpi5/lib" \
            -- --keep-going all test/contract_test
        FI_PROVIDER_PATH=$PWD/clang/prov/weft/.libs "${with_libfabric[@]}" clang/test/contract_test
        ;;
    aarch64) WEFT_TEST_FULL=0 "$util/package/cross.sh" aarch64 ;;
    distcheck) WEFT_TEST_FULL=0 "$util/scripts/build.sh" distcheck -- distcheck ;;
    *) die "$way is not a way" ;;
    esac
done
