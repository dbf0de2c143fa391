#!/usr/bin/env bash
# "make install" puts the plugin in <libdir>/libfabric, it loads from there, and it uninstalls.
set -euo pipefail
. "$(dirname "$0")/lib.sh"

need fi_info
use_libfabric system
unset MAKEFLAGS
places=(DESTDIR="$scratch/root" libdir=/some/lib)

make --silent -C "$build" install "${places[@]}"
[[ -f root/some/lib/libfabric/libweft-fi.so ]] || die "no plugin among: $(find root -type f)"
[[ -n $(find root -path "*/include/rdma/fi_ext_weft.h") ]] || die "the header is not installed"
FI_PROVIDER_PATH=$scratch/root/some/lib/libfabric job fi_info

make --silent -C "$build" uninstall "${places[@]}"
left=$(find root ! -type d)
[[ -z $left ]] || die "uninstall left: $left"
