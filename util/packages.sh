#!/usr/bin/env bash
# Installs the Debian packages that are missing, as root or through sudo.
#
# Usage: util/packages.sh minimal|demo|check|guest|cross
#
#   minimal  what util/demo.sh uses: the plugin without RDMA, fi_pingpong and Open MPI
#   demo     also what all the rest of weft is built with, and packed by "make deb"
#   check    also what the tests and the linters use
#   guest    what runs the soft-RoCE guest
#   cross    what builds for aarch64, and emulates it
set -euo pipefail
. "$(dirname "$0")/scripts/common.sh"

packages=(
    g++ make autoconf automake libtool pkg-config libfabric-dev libsodium-dev libhwloc-dev
    libfabric-bin openmpi-bin libopenmpi-dev iproute2
)
rest_of_weft=(
    lowdown dpkg-dev libcli11-dev nlohmann-json3-dev libcmocka-dev libibverbs-dev librdmacm-dev
    libflatbuffers-dev flatbuffers-compiler libpmix-dev
)
guest=(qemu-system-x86 busybox-static kmod binutils xz-utils iproute2 ibverbs-providers rdmacm-utils)
case ${1:-} in
minimal) ;;
demo) packages+=("${rest_of_weft[@]}") ;;
guest) packages=("${guest[@]}") ;;
cross) packages=(g++-aarch64-linux-gnu qemu-user) ;;
check)
    packages+=(
        "${rest_of_weft[@]}"
        hpcc netpipe-openmpi nftables jq gnuplot-nox valgrind procps "${guest[@]}"
        libprotobuf-dev protobuf-compiler zlib1g-dev dataset-fashion-mnist
        clang libclang-rt-dev clang-format clang-tidy shellcheck mandoc bsdutils
    )
    ;;
*) die "usage: packages.sh minimal|demo|check|guest|cross" ;;
esac

command -v apt-get >/dev/null || die "this is not Debian; install the like of: ${packages[*]}"

missing=()
for package in "${packages[@]}"; do
    status=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null) || true
    [[ $status == installed* ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=120)
if ((EUID != 0)); then
    command -v sudo >/dev/null || die "root or sudo is needed to install: ${missing[*]}"
    apt=(sudo "${apt[@]}")
fi

heading "Installing ${missing[*]}"
quietly "${apt[@]}" update
quietly "${apt[@]}" install --yes --no-install-recommends "${missing[@]}"
