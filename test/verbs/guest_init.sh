#!/busybox sh
# shellcheck shell=dash
# The first process of the guest that guest.sh boots. If it ends, the kernel panics and QEMU exits.
set -eu
[ $$ = 1 ] || exit 1

/busybox mkdir -p /bin /dev /proc /host /changes /merged
/busybox --install -s /bin
export PATH=/bin
mount -t proc proc /proc
mount -t devtmpfs dev /dev
for module in /modules/*; do
    insmod "$module"
done

# The host's files, under a layer in memory that takes all changes.
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=262144 host /host
mount -t tmpfs changes /changes
mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/files,workdir=/changes/work merged /merged
cd /merged
mount -t sysfs sys sys
mount -t devtmpfs dev dev
mkdir dev/shm dev/pts
mount -t tmpfs shm dev/shm
mount -t devpts pts dev/pts
mount -t tmpfs run run
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
cp /command run/command

# The kernel gives no user namespace to a process in a mere chroot, so this becomes the real root.
mount --move . /
from_host() {
    chroot . /usr/bin/env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# Two interfaces on a switch that leads nowhere. Their MTU has room for RoCE's largest, 4096.
hostname localhost
echo 1 >/proc/sys/net/ipv4/conf/all/accept_local
from_host ip -batch - <<END
link set lo up
link add switch mtu 4200 up type dummy
link add net0 link switch up type macvlan mode bridge
link add net1 link switch up type macvlan mode bridge
address add 10.77.0.1/24 dev net0
address add 10.77.1.1/24 dev net1
END

# A port can be opened only once, so the command gets pipes. They reach their end because nothing
# that it starts outlives its PID namespace.
set -- /dev/vport*p1 /dev/vport*p2 /dev/vport*p3
mkfifo /stdout /stderr
cat /stdout >"$1" &
cat /stderr >"$2" &
status=0
from_host unshare --pid --fork --mount-proc env -i bash /run/command \
    </dev/null >/stdout 2>/stderr || status=$?
wait
echo $status >"$3"
reboot -f
