#!/usr/bin/env bash
# Links weft's installed components into the folder in which the Open MPI on PATH looks, if there
# are any for its series. Prints each link's path.
#
# Usage: make link-components [DESTDIR=FOLDER]
set -euo pipefail

root=$1 libdir=$2
command -v ompi_info >/dev/null || exit 0
series=$(ompi_info --version | sed -nE 's/^Open MPI v([0-9]+\.[0-9]+)\..*/\1/p')
folder=$(ompi_info --path pkglibdir --parsable | sed -n 's/^path:pkglibdir://p')
[[ -d $root$libdir/weft/openmpi-$series ]] || exit 0

mkdir -p "$root$folder"
for component in "$root$libdir/weft/openmpi-$series"/*.so; do
    name=${component##*/}
    ln -sf "$(realpath -ms --relative-to="$folder" "$libdir/weft/openmpi-$series")/$name" "$root$folder"
    echo "$folder/$name"
done
