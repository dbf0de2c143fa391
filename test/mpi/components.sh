#!/usr/bin/env bash
# weft's components for Open MPI do all that a pml must, and step in exactly when they should.
set -euo pipefail
. "$(dirname "$0")/../support/lib.sh"

need ps
use_mpi "${1:-openmpi4}"
compile mpi_components
compile mpi_portable
series=4.1 other=5.0
[[ $mpi == openmpi4 ]] || series=5.0 other=4.1

use_link shm
mpi_job 3 ./mpi_components
says 'members disagree: member 0 called barrier, and member . called allreduce'
use_link tcp
mpi_job 2 ./mpi_components --threads
says ' link tcp: '
use_link shm

if [[ $series == 5.0 ]]; then
    compile mpi_faults
    compile mpi_sessions
    mpi_job 3 ./mpi_sessions
    says '^2 sessions passed'
    # With more ranks, one restart in a hundred fails on any transport (OpenPMIx issue 3931).
    mpi_job 1 ./mpi_sessions --restart
    says '^2 sessions passed'

    heading "A rank dies"
    job "$util/mpi.sh" "$mpi" run --with-ft ulfm -np 2 ./mpi_portable 2 spawn
    # The launcher loses count of a dead rank only now and then. MPI_Finalize must not depend on it.
    for _ in $(seq "$(sized 4 40)"); do
        for link in shm tcp; do
            read -ra options <<<"$([[ $link == shm ]] || echo --threads)"
            FI_WEFT_LINKS=$link job timeout --kill-after=5 60 "$util/mpi.sh" "$mpi" run \
                --with-ft ulfm -np 4 ./mpi_faults "${options[@]}"
            says '^3 ranks went on'
        done
    done
    # Without fault tolerance, the launcher must name the rank that died, and not one that noticed.
    exits 137 "$util/mpi.sh" "$mpi" run -np 3 ./mpi_faults
    says 'noticed that process rank 2 '
fi
[[ $mpi != *-debian ]] || exit 0

launcher=$("$util/mpi.sh" "$mpi" find)

# launch SERIES MPIRUN_ARGUMENT...: a job in an Open MPI that has those components installed.
launch() {
    local path=$build/util/ompi/openmpi-$1:SYSTEM_DEFAULT
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_agent=false \
        PRTE_MCA_plm_ssh_agent=false OMPI_MCA_opal_mca_base_component_path=$path \
        OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_pml_base_verbose=10 OMPI_MCA_mtl=^ofi,psm,psm2 \
        OMPI_MCA_btl=self,tcp "$launcher" --oversubscribe "${@:2}"
}
plain() {
    launch "$@" -np 2 ./mpi_portable 2
}
chose() {
    says "select: component $1 selected"
    says '^2 checks passed'
}

have_all_ranks_ended() {
    [[ $(wc -l <ranks) == 3 ]] && ! ps -o state= -p "$(paste -sd , ranks)" | grep -qv Z
}

# fails_on_two_pmls FIRST OTHERS: with that FI_PROVIDER for rank 0, and that for the other ranks.
# When a rank aborts while another waits in a fence, version 5's launcher may crash or deadlock, on
# any pml. So the ranks write their own output, and once they have ended it gets only a while.
fails_on_two_pmls() {
    # shellcheck disable=SC2016 # for the ranks' shell
    local rank=(sh -c 'echo $PPID >parent; echo $$ >>ranks; exec env "$@" >>out 2>>log' rank)
    echo "+ fails_on_two_pmls ${*@Q}"
    rm -f ranks out log
    FI_PROVIDER='' launch $series -np 1 "${rank[@]}" "FI_PROVIDER=$1" ./mpi_portable 2 : \
        -np 2 "${rank[@]}" "FI_PROVIDER=$2" ./mpi_portable 2 >>out 2>>log &
    eventually have_all_ranks_ended
    timeout 5 tail --sleep-interval 0.05 --pid "$(<parent)" -f /dev/null || kill -KILL "$(<parent)"
    ! wait $! || die "the job ran on two pmls"
    ! grep 'checks passed' out || die "a rank ran on two pmls"
}

heading "They step in when they are asked for"
mkdir .openmpi
# Version 5 hands on a file's settings as if they had been typed, and those have the last word.
echo "pml = $([[ $series == 4.1 ]] && echo ob1 || echo ^ucx)" >.openmpi/mca-params.conf
HOME=$PWD FI_PROVIDER='"tcp, Weft"' exits 0 plain $series
chose weft
(unset FI_PROVIDER && exits 0 plain $series --mca pml weft)
chose weft

heading "And not otherwise"
FI_PROVIDER=^weft exits 0 plain $series
chose ob1
exits 0 plain $series --mca pml ^weft,ucx
chose ob1

heading "They say what is wrong"
exits 0 plain $series --mca pml ob1
chose ob1
says "^weft: Open MPI runs without weft's components: its parameter pml names another"
if [[ -d $build/util/ompi/openmpi-$other ]]; then
    exits 0 plain $other
    chose ob1
    says "^weft: Open MPI runs without weft's components: they were built for Open MPI v$other\..*, and this is Open MPI v$series\."
fi
! FI_PROVIDER_PATH=$scratch plain $series >out 2>log || die "the job ran without the plugin"
says 'libfabric does not offer weft'
fails_on_two_pmls weft ''
says 'not every rank has chosen weft|selected pml weft'
fails_on_two_pmls '' weft
says 'not every rank has chosen weft'
