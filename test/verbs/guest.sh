#!/usr/bin/env bash
# Runs a command on Linux's own RDMA stack with no adapter, in a QEMU guest that has two soft-RoCE
# devices: rxe0 on net0 (10.77.0.1) and rxe1 on net1 (10.77.1.1). It has no way to any network.
#
# The command runs as root, in this folder, with this environment and WEFT_TEST_GUEST=1, and with no
# input. It sees the host's files, but its changes are lost. Its output and its exit status are this
# script's. Without KVM the CPU is emulated, and times say little.
#
# Usage: test/verbs/guest.sh COMMAND [ARGUMENT...]
#
#   WEFT_GUEST_DRIVER=siw  makes the devices software iWARP, siw0 and siw1. If the kernel has no
#                          such module, the command does not run and the status is 77.
#   WEFT_GUEST_MODULES     more modules to load, as paths with spaces between them. They must have
#                          been built for the guest's kernel, which is Debian's linux-image-amd64.
set -euo pipefail
environment=$(export -p) # Before any variable of ours can change it.
. "$(dirname "$0")/../../util/scripts/common.sh"

(($# > 0)) || die "usage: guest.sh COMMAND [ARGUMENT...]"
[[ $(uname -m) == x86_64 ]] || die "the guest runs this host's programs, so that must be x86-64"
parts=$("$top/test/verbs/guest_kernel.sh")

scratch=$(mktemp -d) qemu=
trap 'rm -rf "$scratch"; [[ -z $qemu ]] || kill "$qemu" 2>/dev/null' EXIT

mkdir "$scratch/root"
cp -r "$parts/modules" /bin/busybox "$scratch/root"
read -ra modules <<<"${WEFT_GUEST_MODULES:-}"
for i in "${!modules[@]}"; do
    [[ -f ${modules[i]} ]] || die "WEFT_GUEST_MODULES names ${modules[i]}, which is not a file"
    cp "${modules[i]}" "$scratch/root/modules/$((900 + i))-${modules[i]##*/}" # After Debian's.
done
devices=("$top/test/verbs/guest_devices.sh" "${WEFT_GUEST_DRIVER:-rxe}")
install "$top/test/verbs/guest_init.sh" "$scratch/root/init"
# The last line keeps the command from being the first process of its namespace, which is special.
cat >"$scratch/root/command" <<END
$environment
export WEFT_TEST_GUEST=1 TMPDIR=/run/tmp
mkdir --mode=1777 /run/tmp && ulimit -l unlimited -n 65536 && ${devices[*]@Q} &&
    cd ${PWD@Q} && ${*@Q}
exit
END
(cd "$scratch/root" && find . | /bin/busybox cpio -o -H newc 2>/dev/null) >"$scratch/initramfs"

# A /dev/kvm on a CPU that cannot virtualize is of no use. Newer models than this one make the
# kernel and the C library choose instructions that are slow to emulate.
cpu=(-accel "tcg,thread=multi" -cpu SandyBridge)
if [[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
    cpu=(-accel kvm -cpu host)
fi

# With fixed addresses, the emulator translates a library once and not for every process.
kernel_options=(
    console=ttyS0 quiet panic=-1 reboot=t tsc=reliable no_timer_check
    norandmaps mitigations=off init_on_alloc=0 cryptomgr.notests
)

# port NUMBER FILE
ports=(-device virtio-serial)
port() {
    ports+=(-chardev "file,id=port$1,path=${2//,/,,}" -device "virtserialport,nr=$1,chardev=port$1")
}
port 1 /dev/fd/3
port 2 /dev/fd/4
port 3 "$scratch/status"

# QEMU opens these anew, which would truncate a file but does no harm to a pipe.
exec 3> >(cat)
readers=($!)
exec 4> >(cat >&2)
readers+=($!)

qemu-system-x86_64 "${cpu[@]}" -smp 2 -m 4G -nodefaults -nic none -display none -no-reboot \
    -kernel "$parts/kernel" -initrd "$scratch/initramfs" -append "${kernel_options[*]}" \
    -virtfs local,mount_tag=host,path=/,readonly=on,security_model=none,multidevs=remap \
    -serial "file:$scratch/console" "${ports[@]}" >"$scratch/qemu" 2>&1 &
qemu=$!
exec 3>&- 4>&-
wait "$qemu" || true
qemu=
wait "${readers[@]}"

[[ -s $scratch/status ]] || die "the guest failed: $(cat "$scratch"/{console,qemu} | tail -n 60)"
exit "$(<"$scratch/status")"
