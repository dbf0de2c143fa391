#!/usr/bin/env bash
# The README's commands install weft with no root, on libraries from conda-forge, and run an MPI job.
# This is the build that compiles each file on its own, and in the source tree.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need micromamba setpriv
unset FI_PROVIDER
use_mpi openmpi4
compile mpi_checks

# readme TITLE: prints the commands that follow those words.
readme() {
    awk -v title="$1" 'index($0, title) == 1 { found = 1 }
        found && /^    / { print; seen = 1 } seen && /^$/ { exit }
        END { exit !seen }' "$top/README.md" || die "the README has no commands after '$1'"
}

files_in() {
    (cd "$1" && find . ! -type d | sort)
}

home=$scratch/home
mkdir "$home"
cp -a "$top" "$home/weft"
cp mpi_checks "$home/weft/your_program"
files_in "$home/weft" >before
{ readme "If those libraries" && readme "Without root"; } |
    sed 's/-np 2/--oversubscribe --mca plm_rsh_agent false -np 2/' >commands

# Other builds try the optimizer, which would double the time of this one.
as_user=(env --chdir="$home/weft" "HOME=$home" CXXFLAGS=-O0)
if ((EUID == 0)); then
    chmod 755 "$scratch"
    chown -R 65534:65534 "$home"
    as_user=(setpriv --reuid=65534 --regid=65534 --clear-groups "${as_user[@]}")
fi

FI_LOG_LEVEL=info "${as_user[@]}" bash -e "$scratch/commands" >out 2>log
grep -q " $home/.local/lib/libfabric/libweft-fi.so" out || die "weft_info did not find the plugin"
grep -q ' link shm: peers=1 ' log || die "the job did not run on weft"

quietly "${as_user[@]}" make distclean
left=$(files_in "$home/weft" | comm -13 before -)
[[ -z $left ]] || die "distclean left: $left"
