#!/usr/bin/env bash
# What weft_run gives each launcher, and leaves to it. The launchers are stand-ins, since the real
# ones are in test/mpi/weft_run.sh. That of srun follows the manual of Slurm 22.05.
# shellcheck disable=SC2016 # The stand-ins expand these variables.
set -euo pipefail
. "$(dirname "$0")/../support/tools_lib.sh"

plugins=$(realpath "$FI_PROVIDER_PATH")
unset FI_PROVIDER FI_PROVIDER_PATH FI_WEFT_IFACE
export HOME=$PWD

# stand_in PATH VERSION_TEXT: it shows its arguments and its environment.
stand_in() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' '#!/bin/sh' "[ \"\$1\" != --version ] || exec printf '$2'" 'echo "$*"; env' >"$1"
    chmod +x "$1"
}
stand_in o4/bin/mpirun 'mpirun (Open MPI) 4.9.1'
stand_in o5/bin/mpirun 'mpirun (Open MPI) 5.9.1'
stand_in o5/bin/prterun 'prterun (PRRTE) 3.0.0'
stand_in mpich/mpiexec 'HYDRA build details:\n    Version: 5.0.2\n --with-device=ch4:ucx,ofi'
stand_in ucx/mpiexec 'HYDRA build details:\n    Version: 4.0.2\n --with-device=ch4:ucx --enable-profile'
stand_in intel/mpiexec 'Intel(R) MPI Library for Linux* OS, Version 2021.17'
stand_in slurm/srun 'slurm 22.05.8'
PATH=$PWD/o5/bin:$PWD/slurm:$PATH

has() {
    grep -qxF -- "$1" out || die "no line is $1 in: $(<out)"
}
lacks() {
    ! grep -E -- "$1" out log || die "/$1/ is there"
}

heading "Each MPI gets what it needs, and no more"
ln -s mpich/mpiexec start
FI_PROVIDER_PATH=/theirs exits 0 weft_run ./start -np 2 --env
has '-np 2 --env'
has FI_PROVIDER=weft
has "FI_PROVIDER_PATH=$plugins:/theirs"
has MPIR_CVAR_CH4_NETMOD=ofi
lacks 'NOLOCAL|^OMPI_MCA|^weft_run:'
FI_PROVIDER=psm3 I_MPI_OFI_PROVIDER=^weft exits 0 weft_run intel/mpiexec -genvlist A
says '^-genvlist A,FI_PROVIDER,FI_PROVIDER_PATH,I_MPI_OFI_PROVIDER,'
has FI_PROVIDER=weft
has I_MPI_OFI_PROVIDER=weft
says 'FI_PROVIDER="psm3" would hide weft'
lacks '^MPIR_|^OMPI_MCA'
exits 0 weft_run ucx/mpiexec
says 'MPICH 4.0.2 may not use weft: it was built on ch4:ucx'
lacks NETMOD
FI_WEFT_KEY=hush exits 0 weft_run prterun a : b
says '^-x FI_PROVIDER .*-x FI_WEFT_KEY .*-x OMPI_MCA_pml .* a : -x FI_PROVIDER .* b$'

heading "The user's settings stand"
FI_PROVIDER=tcp,weft MPIR_CVAR_CH4_NETMOD=ucx exits 0 weft_run ./start
has FI_PROVIDER=tcp,weft
has MPIR_CVAR_CH4_NETMOD=ucx
mkdir .openmpi o4/etc
echo 'osc = sm' >.openmpi/mca-params.conf
printf '%s\n' 'mtl = ^ofi' 'mca_base_env_list = A=1' 'mca_base_component_path = /site' \
    >o4/etc/openmpi-mca-params.conf
OMPI_MCA_btl=self exits 0 weft_run o4/bin/mpirun --mca pml ob1 a
has '--mca pml ob1 a'
has OMPI_MCA_osc=sm
has OMPI_MCA_btl=self
has OMPI_MCA_mtl=ofi
says '^OMPI_MCA_mca_base_env_list=A=1;FI_PROVIDER;FI_PROVIDER_PATH'
lacks '^OMPI_MCA_pml'

heading "A prefix that has been moved, with components for one series"
odd="$PWD/it's \"\$a\" [b]"
install -D "$build/util/weft_run" "$odd/bin/weft_run"
if [[ ! -f $(sed -nE 's/^libdir=.(.*).$/\1/p' "$build/prov/weft/libweft-fi.la")/libweft-fi.so ]]; then
    exits 3 "$odd/bin/weft_run" mpirun
    says 'there is no libweft-fi.so under'
fi
install -D /dev/null "$odd/lib64/libfabric/libweft-fi.so"
install -D /dev/null "$odd/lib64/weft/openmpi-4.9/mca_pml_weft.so"
exits 0 "$odd/bin/weft_run" o4/bin/mpirun a
has "OMPI_MCA_opal_mca_base_component_path=$odd/lib64/weft/openmpi-4.9:/site"
lacks '^OMPI_MCA_(pml|mtl|osc|btl)'
rm o4/etc/*
exits 0 "$odd/bin/weft_run" o4/bin/mpirun a
has "OMPI_MCA_opal_mca_base_component_path=$odd/lib64/weft/openmpi-4.9:SYSTEM_DEFAULT:USER_DEFAULT"
exits 0 "$odd/bin/weft_run" o5/bin/mpirun a
has OMPI_MCA_pml=cm
lacks component_path

heading "--env"
FI_WEFT_KEY=hush exits 0 "$odd/bin/weft_run" --env
lacks 'hush|WEFT_RUN_ID'
says 'env_list=.*;FI_WEFT_KEY'
(
    eval "$(<out)"
    [[ $FI_PROVIDER_PATH == "$odd/lib64/libfabric" ]] || die "a shell reads $FI_PROVIDER_PATH"
    "$odd/bin/weft_run" --env | diff out - || die "the settings grow when they are applied twice"
)
exits 0 "$odd/bin/weft_run" --env --syntax tcl ./start
has "setenv FI_PROVIDER_PATH \"$PWD/it's "'\"\$a\" \[b\]/lib64/libfabric"'
exits 0 "$odd/bin/weft_run" --env --syntax lua ./start
has "setenv(\"FI_PROVIDER_PATH\", \"$PWD/it's "'\"$a\" [b]/lib64/libfabric")'

heading "srun"
SLURM_EXPORT_ENV=ALL exits 0 weft_run srun -n 2 --export=ALL,A=1 true --export=NONE
has '-n 2 --export=ALL,A=1 true --export=NONE'
has SLURM_EXPORT_ENV=ALL
has MPIR_CVAR_CH4_NETMOD=ofi
has OMPI_MCA_pml=cm
FI_WEFT_KEY=hush SLURM_EXPORT_ENV=NONE exits 0 weft_run srun -p test --export A=1 true
says '^-p test --export A=1,FI_PROVIDER,FI_PROVIDER_PATH,FI_WEFT_KEY,.*OMPI_MCA_pml.* true$'
says '^SLURM_EXPORT_ENV=FI_PROVIDER,'

heading "A script of the user's runs once, with its input and its status"
printf '%s\n' '#!/bin/sh' 'echo "$FI_PROVIDER $(cat)" >>ran; exit 42' >mpirun.sh
chmod +x mpirun.sh
exits 42 weft_run ./mpirun.sh <<<input
[[ $(<ran) == "weft input" ]] || die "it has run as: $(<ran)"
PATH=$PWD/o4/bin:$PATH exits 0 weft_run env
says 'env is not a launcher that weft_run knows'
lacks env_list

heading "The launcher takes weft_run's place, so it gets each signal itself"
mkfifo errors
timeout 10 cat errors &
reader=$!
weft_run sh -c 'echo $$ >started; exec sleep 60' 2>errors &
launcher=$!
eventually test -s started
read -r pid <started
((pid == launcher)) || die "the launcher is process $pid, not $launcher"
kill -KILL $launcher
wait $launcher || (($? == 128 + 9)) || die "the signal is not in the status"
wait $reader || die "the watcher has outlived the launcher"

heading "Mistakes"
exits 127 weft_run no-such-launcher
exits 126 weft_run ./ran
exits 2 weft_run
exits 2 weft_run -np 2 ./program
says 'name the launcher first'
exits 2 weft_run --env mpirun -np 2
exits 2 weft_run --env --syntax csh
exits 2 weft_run --syntax tcl mpirun
