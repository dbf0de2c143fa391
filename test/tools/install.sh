#!/usr/bin/env bash
# "make install" puts the plugin in <libdir>/libfabric, it loads from there, a program builds on
# libweftgroup, and all of it uninstalls.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need fi_info
use_libfabric system
unset MAKEFLAGS
places=(DESTDIR="$scratch/root" libdir=/some/lib bindir=/some/bin)

make --silent -C "$build" install "${places[@]}"
[[ -f root/some/lib/libfabric/libweft-fi.so ]] || die "no plugin among: $(find root -type f)"
[[ -n $(find root -path "*/include/rdma/fi_ext_weft.h") ]] || die "the header is not installed"
for folder in "$build"/util/ompi/openmpi-*/; do
    [[ ! -d $folder ]] || (($(find -L "root/some/lib/weft/$(basename "$folder")" -name '*.so' -type f | wc -l) == 4)) ||
        die "some of Open MPI's components are not installed"
done
FI_PROVIDER_PATH=$scratch/root/some/lib/libfabric job fi_info
if [[ -f $build/util/weft_run ]]; then
    job env -u FI_PROVIDER_PATH root/some/bin/weft_run fi_info
    says '^provider: weft'
fi
if [[ -f $build/util/weft_verbs_report ]]; then
    # It finds weft_info and the plugin. Loopback has no adapter.
    exits 1 env -u FI_PROVIDER_PATH root/some/bin/weft_verbs_report --output report.md \
        --launcher env SAME_HOST=1
    (($(grep -cE 'plugin +ok .*/some/lib/libfabric/' report.md) == 2)) || die "$(<report.md)"
fi

if [[ -f $build/util/group/libweftgroup.la ]]; then
    use_mpi openmpi4
    installed=(--define-variable={libdir="$scratch/root/some/lib",includedir="$(find "$scratch/root" -name include)"})
    read -ra flags < <(PKG_CONFIG_PATH=root/some/lib/pkgconfig pkg-config "${installed[@]}" --cflags --libs weftgroup)
    "$util/mpi.sh" "$mpi" compile -O0 -Wall -Wextra -Werror -o program "$top/test/mpi/mpi_group.cc" "${flags[@]}"
    LD_LIBRARY_PATH=$scratch/root/some/lib mpi_job 3 ./program
    (($(grep -cx 'sum 6' out) == 3)) || die "libweftgroup does not work as installed"
fi

make --silent -C "$build" uninstall "${places[@]}"
left=$(find root ! -type d)
[[ -z $left ]] || die "uninstall left: $left"
