# shellcheck shell=bash
# Runs HPC Challenge (HPL, PTRANS, FFT, RandomAccess and more) for the tests that use it.

. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

# Runs it on 4 ranks, and checks its verdicts.
hpcc_job() {
    # The order of HPL's matrix sizes every other part too.
    sed "s/@ORDER@/$(sized 256 1500)/" "$top/test/mpi/hpccinf.txt.in" >hpccinf.txt
    rm -f hpccoutf.txt
    mpi_job 4 hpcc
    if grep FAILED hpccoutf.txt || ! grep -x Success=1 hpccoutf.txt; then
        sed -n '/^Begin of Summary/,$p' hpccoutf.txt
        die "hpcc did not succeed"
    fi
}
