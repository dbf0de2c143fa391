#!/usr/bin/env bash
# Installs what guest.sh needs, and takes a kernel with soft-RoCE out of Debian's package, which is
# not installed. Prints the folder in WEFT_CACHE (~/.cache/weft) that holds the result.
#
# Usage: test/verbs/guest_kernel.sh
set -euo pipefail
. "$(dirname "$0")/../../util/scripts/common.sh"
PATH=$PATH:/usr/sbin:/sbin

# Soft-RoCE and netfilter ask for their checksums by name, so no dependency leads to those.
modules=(
    virtio_pci virtio_console 9pnet_virtio 9p overlay crc32_generic crc32c_generic
    dummy macvlan veth sch_netem nf_tables rdma_rxe rdma_ucm
)
optional_modules=(siw) # Debian 12 leaves it out.
# Where these and their dependencies are. The whole package is 400 MB.
places=(
    crypto/crc32 lib/ fs/{9p,configfs,fscache,netfs,overlayfs}/
    net/{9p/,ipv4/udp_tunnel,ipv6/ip6_udp_tunnel,sched/sch_netem}
    net/netfilter/{nfnetlink.,nf_tables.}
    drivers/{virtio/,char/virtio_console,net/{dummy,macvlan,veth},infiniband/{core,sw}/}
)

download() {
    local package
    package=$(apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
    [[ -n $package ]] && apt-get download "$package"
}

unpack() {
    local place patterns=('./boot/vmlinuz-*')
    for place in "${places[@]}"; do
        patterns+=("*/kernel/$place*")
    done
    # A release may have built some of them in. Any that is really missing stops modprobe.
    dpkg-deb --fsys-tarfile linux-image-*.deb |
        tar --extract --transform 's|^\./usr/|./|' --wildcards "${patterns[@]}" \
            '*/modules.builtin*' '*/modules.order' 2>/dev/null || true
}

# number_at FILE OFFSET BYTES
number_at() {
    od --address-radix=n --skip-bytes="$2" --read-bytes="$3" --format="u$3" "$1"
}

# An emulated CPU would take seconds to decompress the kernel. The offsets are those of setup_sects
# and payload_offset in the x86 boot protocol.
keep_kernel() {
    local start=$((($(number_at "$1" 0x1f1 1) + 1) * 512 + $(number_at "$1" 0x248 4)))
    xz --decompress --single-stream < <(tail --bytes=+$((start + 1)) "$1") >made/kernel ||
        cp "$1" made/kernel
}

# Numbers the modules in the order of loading. Their type information and their signatures, which
# objcopy drops too, would also take seconds to check.
keep_modules() {
    local module path number=100 kept
    depmod --basedir . "$1"
    for module in "${optional_modules[@]}"; do
        ! grep -q "/$module\.ko[^:]*:" "lib/modules/$1/modules.dep" || modules+=("$module")
    done
    modprobe --config /dev/null --dirname . --set-version "$1" --show-depends --all \
        "${modules[@]}" | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' >order
    while read -r path; do
        kept=made/modules/$((number++))-$(basename "$path" .xz)
        xz --decompress --force --stdout "$path" >"$kept"
        objcopy --remove-section=.BTF "$kept"
    done <order
}

"$util/packages.sh" guest >&2

# Named after this script's text, so that a change to the lists takes effect.
folder=$cache/guest-$(cksum <"$0" | cut -d ' ' -f 1)
if [[ ! -d $folder ]]; then
    mkdir -p "$cache"
    work=$(mktemp -d "$folder.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    quietly download || die "Debian's kernel cannot be downloaded; try apt-get update"
    unpack
    mkdir -p made/modules
    keep_kernel boot/vmlinuz-*
    keep_modules "$(basename lib/modules/*)"
    mv --no-target-directory made "$folder" || [[ -d $folder ]] # Another run may have been first.
fi
echo "$folder"
