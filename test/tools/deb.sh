#!/usr/bin/env bash
# With the package of "make deb" installed, an MPI job needs only FI_PROVIDER=weft or weft_run. It is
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
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_plm_rsh_agent=false PRTE_MCA_plm_ssh_agent=false
ranks=(-np 2 sh -c 'exec ./mpi_checks 2>>log')
job mpirun.openmpi --oversubscribe "${ranks[@]}"
expect_traffic 2 shm
# The line for an Open MPI without the components.
job mpirun.openmpi --oversubscribe --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include weft "${ranks[@]}"
expect_traffic 2 shm

unset FI_PROVIDER
for name in openmpi4 openmpi5 mpich5 intel; do
    use_mpi $name
    compile mpi_portable
    launcher=("$("$util/mpi.sh" "$mpi" find)")
    if [[ $mpi == openmpi* ]]; then
        launcher+=(--oversubscribe)
    else
        launcher+=(-launcher fork -hosts localhost -iface lo -genv LD_LIBRARY_PATH "${launcher[0]%/bin/*}/lib")
    fi
    job /usr/bin/weft_run "${launcher[@]}" -np 2 sh -c 'exec ./mpi_portable 2 2>>log'
    says 'registering provider: weft'
    [[ $mpi != openmpi* ]] || expect_traffic 2 shm
done

quietly dpkg --no-triggers --purge weft
[[ -z $(find /usr/bin /usr/lib/*/{libfabric*,openmpi} -name '*weft*') ]] || die "purging has left files"
