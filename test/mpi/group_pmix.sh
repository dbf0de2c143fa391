#!/usr/bin/env bash
# Joins of libweftgroup that have timed out under mpirun do no harm to later ones.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

library=$build/util/group/.libs
[[ -f $library/libweftgroup.so ]] || lacking "libweftgroup needs FlatBuffers"
readelf -d "$library/libweftgroup.so" | grep libpmix >/dev/null || lacking "PMIx is not installed"
isolate_on_loopback "$@"
use_mpi openmpi4

"${CXX:-g++}" -std=c++20 -Wall -Wextra -Werror -I "$top/include" -o program \
    "$top/test/mpi/pmix_latecomer.cc" -L "$library" -lweftgroup
mkdir timeouts
LD_LIBRARY_PATH=$library mpi_job 3 ./program timeouts
(($(grep -cx 'sum 6' out) == 6)) || die "not every rank has joined twice"
