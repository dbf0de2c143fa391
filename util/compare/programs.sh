#!/usr/bin/env bash
# Runs Debian's LAMMPS, GROMACS and HPC Challenge on two ranks of Open MPI 5: on weft's components, on
# UCX and on its own transports, which take turns. Fails unless all three give the same results.
#
# Usage, in a build folder: util/compare/programs.sh shm|veth [ROUNDS]
set -euo pipefail
. "$(dirname "$0")/contestants.sh"

place=${1:-} rounds=${2:-5}
[[ $place =~ ^(shm|veth)$ && $rounds =~ ^[1-9][0-9]*$ ]] || die "usage: programs.sh shm|veth [ROUNDS]"
for program in lmp gmx_mpi hpcc; do
    command -v $program >/dev/null || die "$program is missing; install lammps, gromacs and hpcc"
done
place_ranks "$place" "$@"
make_scratch
cd "$scratch"
export OMP_NUM_THREADS=1 GMX_MAXBACKUP=-1

# Both systems are small, so that communication counts.
cat >melt.in <<END
lattice fcc 0.8442
region box block 0 6 0 6 0 6
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 12345 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
thermo_modify format float %.15g
thermo 10
run 2000
END
printf '%s\n' '#include "oplsaa.ff/forcefield.itp"' '#include "oplsaa.ff/spce.itp"' \
    '[ system ]' water '[ molecules ]' >topol.top
printf '%s\n' 'nsteps = 500' 'dt = 0.002' 'coulombtype = PME' 'rcoulomb = 0.8' 'rvdw = 0.8' \
    'gen-vel = yes' 'gen-seed = 1' 'nstcalcenergy = 10' >grompp.mdp
quietly gmx solvate -box 2.6 2.6 2.6 -p topol.top -o conf.gro
sed 's/^nsteps.*/integrator = steep\nnsteps = 100/' grompp.mdp >settle.mdp
quietly gmx grompp -maxwarn 2 -f settle.mdp
quietly gmx mdrun -nt 1 -c conf.gro
quietly gmx grompp -maxwarn 2
sed 's/@ORDER@/1000/; s/^2\( *rows\)/1\1/' "$top/test/mpi/hpccinf.txt.in" >hpccinf.txt

# agree NAME: the input must be what it was the first time.
agree() {
    cat >result
    [[ -s result ]] || die "$1 has given no result"
    [[ -e $1.result ]] || cp result "$1.result"
    cmp -s result "$1.result" || die "$1 has given another result on $contestant"
}

# play CONTESTANT: prints "WORK NANOSECONDS", from each program's own clock.
play() {
    local mpirun
    mpirun="$(open_mpi "$1" "$link") -x OMP_NUM_THREADS $two_ranks"

    quietly launch "$mpirun" lmp -in melt.in
    sed -n '/^Step/,/^Loop/{/^Loop/!p}' log.lammps | agree LAMMPS
    awk '/^Loop time/ { print "LAMMPS", $4 * 1e9 }' log.lammps

    quietly launch "$mpirun" gmx_mpi mdrun -reprod -dlb no -notunepme
    agree GROMACS <confout.gro
    awk '$1 == "Time:" { print "GROMACS", $3 * 1e9 }' md.log

    rm -f hpccoutf.txt
    quietly launch "$mpirun" hpcc
    grep -E '^(Success|HPL_RnormI|PTRANS_residual|MPIFFT_maxErr|MPIRandomAccess_Errors)=' hpccoutf.txt |
        agree hpcc
    grep -qx Success=1 hpccoutf.txt || die "hpcc has not succeeded on $1"
    awk -F = '{ value[$1] = $2 } END {
        print "hpcc HPL", value["HPL_time"] * 1e9
        print "hpcc PTRANS", value["PTRANS_time"] * 1e9
        print "hpcc RandomAccess", 1e6 / value["MPIRandomAccess_GUPs"]
        print "hpcc FFT", 1e6 / value["MPIFFT_Gflops"] }' hpccoutf.txt
}

take_turns "$rounds" ob1 weft ucx >took
speed_ups <took
