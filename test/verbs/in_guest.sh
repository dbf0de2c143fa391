#!/usr/bin/env bash
# The tests of the verbs link pass on soft-RoCE, in one boot of the guest.
#
# Usage: in_guest.sh [PART...]    (suite.sh lists them)
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"
PATH=$PATH:/usr/sbin:/sbin

[[ $(uname -m) == x86_64 ]] || lacking "the guest needs an x86-64 host"
grep -q libibverbs "$FI_PROVIDER_PATH/libweft-fi.so" || lacking "weft was built without verbs"
[[ -x $build/test/verbs_test ]] || lacking "the suites were not built; they need cmocka"
need qemu-system-x86_64 busybox depmod rdma
"$top/test/verbs/guest_kernel.sh" >/dev/null || lacking "the guest has no kernel"

# The guest finds these compiled. It would take minutes over them.
for job in openmpi4/mpi_checks openmpi4/mpi_one_sided openmpi5/mpi_one_sided; do
    (use_mpi "${job%/*}" && compile "${job#*/}") || true # The job will say what is wrong.
done

"$top/test/verbs/guest.sh" "$top/test/verbs/suite.sh" "$@"
