#!/usr/bin/env bash
# With the package of "make deb" installed, an MPI job finds weft with no FI_PROVIDER_PATH. It is
# installed over a private view of the system, which goes with the test.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

need dpkg-shlibdeps dpkg
((EUID == 0)) || lacking "installing a package needs root"
use_mpi openmpi4
isolate_on_loopback "$@"
unset MAKEFLAGS
compile mpi_checks
package=$(make --silent -C "$build" deb | tail -n 1)
mv "$package" weft.deb

mkdir layers
mount -t tmpfs layers layers
trap 'umount --lazy "$scratch/layers"; leave' EXIT
for folder in /usr /etc /var/lib /var/log /var/cache; do
    mkdir -p layers$folder/{upper,work}
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$PWD/layers$folder/upper,workdir=$PWD/layers$folder/work" $folder ||
        lacking "there is no overlay file system"
done
quietly dpkg --no-triggers --install weft.deb

unset FI_PROVIDER_PATH
exits 0 /usr/bin/weft_info --json
json_shows '.libfabric[1].value | test("^/usr/lib/.*/libfabric/libweft-fi.so$")'
job mpirun.openmpi --allow-run-as-root --oversubscribe --mca plm_rsh_agent false --mca pml cm --mca mtl ofi \
    --mca mtl_ofi_provider_include weft -np 2 sh -c 'exec ./mpi_checks 2>>log'
expect_traffic 2 shm
job env -u FI_PROVIDER /usr/bin/weft_run mpirun.openmpi --allow-run-as-root --oversubscribe \
    --mca plm_rsh_agent false -np 2 sh -c 'exec ./mpi_checks 2>>log'
expect_traffic 2 shm

quietly dpkg --no-triggers --purge weft
[[ -z $(find /usr/bin /usr/lib/*/libfabric* -name '*weft*') ]] || die "purging has left files"
