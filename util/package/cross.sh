#!/usr/bin/env bash
# Cross-compiles weft for aarch64 in FOLDER, and runs the contract suite there under qemu-user. It
# unpacks Debian's arm64 libraries in WEFT_CACHE, and installs none of them.
#
# Usage: util/package/cross.sh FOLDER [PART_OF_A_CASE'S_NAME...]
set -euo pipefail
. "$(dirname "$0")/../scripts/common.sh"

folder=$(realpath -m "${1:?usage: cross.sh FOLDER [PART_OF_A_NAME...]}")
target=aarch64-linux-gnu
root=$cache/arm64
libraries=(libfabric-dev libsodium-dev libhwloc-dev libcmocka-dev libibverbs-dev librdmacm-dev
    libcli11-dev nlohmann-json3-dev libflatbuffers-dev libstdc++6 libatomic1)

"$util/packages.sh" cross
if [[ ! -f $root/weft-packages || $(<"$root/weft-packages") != "${libraries[*]}" ]]; then
    heading "Unpacking ${libraries[*]} into $root"
    private_apt "$root" -o APT::Architecture=arm64 -o APT::Architectures=arm64
    unpack_packages "$root" "${libraries[@]}"
    # Absolute links would lead out of it.
    find "$root" -type l -lname '/*' -printf '%l %p\n' | while read -r aim link; do
        ln -sfn "$root$aim" "$link"
    done
    echo "${libraries[*]}" >"$root/weft-packages"
fi

export PKG_CONFIG_SYSROOT_DIR=$root PKG_CONFIG_PATH=
export PKG_CONFIG_LIBDIR=$root/usr/lib/$target/pkgconfig:$root/usr/share/pkgconfig
"$util/scripts/build.sh" "$folder" --host=$target --enable-werror --without-openmpi "CXX=$target-g++" PKG_CONFIG=pkg-config \
    "CXXFLAGS=-O2 --sysroot=$root" "LDFLAGS=-Wl,-rpath-link,$root/usr/lib/$target:$root/lib/$target" \
    -- all test/contract_test

FI_PROVIDER_PATH=$folder/prov/weft/.libs FI_WEFT_IFACE=lo WEFT_TEST_EMULATED=1 \
    qemu-aarch64 -L "$root" "$folder/test/contract_test" "${@:2}"
