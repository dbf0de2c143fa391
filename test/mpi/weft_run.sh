#!/usr/bin/env bash
# A job under weft_run needs no other setting, on one host or two, from a prefix that has been moved.
# shellcheck disable=SC2016 # The ranks expand these variables.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

[[ -f $build/util/weft_run ]] || lacking "the programs were not built"
use_mpi "${1:-openmpi4}"
isolate "$mpi"
first=198.51.100.1 second=198.51.100.2
add_host second $first $second
compile mpi_portable
compile mpi_extremes

home="$PWD/my weft"
install -D "$build/util/weft_run" "$home/bin/weft_run"
install -D -t "$home/lib/libfabric" "$FI_PROVIDER_PATH/libweft-fi.so"
PATH=$home/bin:$PATH
unset FI_PROVIDER FI_PROVIDER_PATH

# Like ssh, it passes on no variable. It also notes its command line, which anyone could see.
cat >rsh <<END
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
echo "\$*" >>$PWD/commands
exec env -i PATH=/usr/bin:/bin HOME=$PWD TMPDIR=$PWD WEFT_HOSTS=$WEFT_HOSTS $WEFT_RSH "\$@"
END
chmod +x rsh

launcher=$("$util/mpi.sh" "$mpi" find)
case $mpi in
openmpi*)
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_plm_rsh_agent=$PWD/rsh PRTE_MCA_plm_ssh_agent=$PWD/rsh
    one_host=("$launcher" --oversubscribe --bind-to none)
    two_hosts=("${one_host[@]}" --host "$first,$second")
    ;;
*)
    one_host=("$launcher" -genv LD_LIBRARY_PATH "${launcher%/bin/*}/lib")
    two_hosts=("${one_host[@]}" -launcher rsh -launcher-exec "$PWD/rsh" -iface wire -ppn 1
        -hosts "$first,$second")
    ;;
esac
across=(spawn session) within=()
[[ $mpi != openmpi4 ]] || across=(spawn)
# On any transport, this launcher can corrupt its own heap when it spawns across hosts.
[[ $mpi != openmpi5 ]] || across=(session) within=(spawn)

# run LAUNCH...: the watcher has ended once the pipe closes. It must not have found weft idle.
run() {
    job sh -c 'weft_run "$@" 2>&1' run "$@"
    ! grep 'weft_run:' out || die "weft_run has complained"
}
logged=(sh -c 'exec "$@" 2>>log' rank)

heading "Two hosts, with a key"
FI_WEFT_KEY=hush run "${two_hosts[@]}" -np 2 "${logged[@]}" ./mpi_extremes
expect_traffic 2 tcp
! grep hush commands || die "the key is on a command line"
run "${two_hosts[@]}" -np 2 "${logged[@]}" ./mpi_portable 1 "${across[@]}" --threads

heading "One host"
if [[ $mpi != openmpi* ]]; then
    weft_run "${one_host[@]}" -np 2 ./mpi_portable 2 linger 2>&1 | tee out
    says 'weft carried nothing for mpi_portable: within one host .* uses its own shared memory'
    if [[ $mpi == intel ]]; then
        says 'Intel MPI.*I_MPI_FABRICS=ofi'
        I_MPI_FABRICS=ofi run "${one_host[@]}" -np 2 "${logged[@]}" ./mpi_portable 2 linger
        expect_traffic 2 shm
    fi

    heading "A launcher that is told to pass on nothing"
    FI_WEFT_KEY=hush weft_run "${two_hosts[@]}" -genvnone -np 2 /bin/sh -c 'echo $FI_PROVIDER $FI_WEFT_KEY' >out
    (($(grep -cx 'weft hush' out) == 2)) || die "the ranks have got: $(<out)"
    exit
fi
run "${one_host[@]}" -np 2 "${logged[@]}" ./mpi_portable 2 linger --threads
expect_traffic 2 shm
((${#within[@]} == 0)) || run "${one_host[@]}" -np 2 "${logged[@]}" ./mpi_portable 2 "${within[@]}"
run "${one_host[@]}" -np 1 "${logged[@]}" ./mpi_extremes : -np 1 "${logged[@]}" ./mpi_extremes --threads

heading "The user's own choice stands, and weft is idle"
weft_run "${one_host[@]}" --mca pml ob1 -np 2 ./mpi_portable 2 linger 2>&1 | tee out
says 'weft carried nothing for mpi_portable: Open MPI was given pml=ob1'

heading "The user's own ways of passing variables"
export MINE=mine FI_WEFT_KEY=hush
echo 'echo "$FI_PROVIDER $FI_WEFT_KEY $MINE"' >show
there=(--host "$second" -np 1 sh show)
arrives() {
    exits 0 weft_run "${one_host[@]}" "$@"
    [[ $(tail -n 1 out) == "weft hush mine" ]] || die "the other host has got: $(<out)"
}
arrives --host $first -np 1 true : -x MINE "${there[@]}"
arrives --mca mca_base_env_list MINE "${there[@]}"
mkdir -p .openmpi
echo 'mca_base_env_list = MINE' >.openmpi/mca-params.conf
HOME=$PWD arrives "${there[@]}"
rm -r .openmpi
echo "--host $second -np 1 env MINE=mine sh show" >programs
arrives --app programs

if compgen -G "$build/util/ompi/openmpi-${mpi#openmpi}.*/mca_pml_weft.so" >/dev/null; then
    heading "With weft's components"
    mkdir "$home/lib/weft"
    cp -RL "$build"/util/ompi/openmpi-*/ "$home/lib/weft"
    exits 0 weft_run --env "$launcher"
    ! grep OMPI_MCA_pml out || die "the components are passed over"
    exits 0 weft_run "${one_host[@]}" -np 2 ./mpi_portable 2
    says 'must be links to mca_pml_weft.so, not copies'
    for copy in "$home"/lib/weft/*/mca_{coll,osc}_weft.so; do
        ln -sf mca_pml_weft.so "$copy"
    done
    run "${two_hosts[@]}" --mca pml weft -np 2 "${logged[@]}" ./mpi_portable 1 --threads
    expect_traffic 2 tcp
    run "${one_host[@]}" --mca pml weft -np 2 "${logged[@]}" ./mpi_extremes
else
    echo "No components were built for $mpi, so only the ofi mtl is tried"
fi
